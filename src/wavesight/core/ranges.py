"""Range checks on numeric arguments."""

from wavesight.core.errors import InputError


def check_range(name: str, value: float, minimum: float, maximum: float) -> None:
    """Raise `InputError` unless `value` is in the closed interval; NaN is outside every interval."""
    if not minimum <= value <= maximum:
        raise InputError(f"{name} must be in [{minimum:.10g}, {maximum:.10g}], got {value:.10g}")
