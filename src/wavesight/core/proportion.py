"""Proportions with confidence intervals."""

from typing import TypedDict

Z_95 = 1.959963984540054


class Proportion(TypedDict):
    """An estimate from `count` trials, with its 95 % confidence interval."""

    value: float
    low: float
    high: float
    count: int


def compute_proportion(success_count: int, count: int) -> Proportion | None:
    """Return a proportion with its Wilson interval; None if `count` is 0.

    The closed form avoids importing `scipy.stats` into the monitor.
    """
    if not count:
        return None
    value, total = success_count / count, count + Z_95**2
    center = (success_count + Z_95**2 / 2) / total
    radius = Z_95 * (success_count * (1 - value) + Z_95**2 / 4) ** 0.5 / total
    low, high = center - radius if success_count else 0.0, center + radius if value < 1 else 1.0
    return {"value": value, "low": low, "high": high, "count": count}
