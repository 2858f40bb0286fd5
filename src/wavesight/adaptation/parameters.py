"""The tuned constants of adaptation."""

from typing import NamedTuple


class AdaptationParameters(NamedTuple):
    """Constants of fitting, of the adoption test and of the assessment.

    They were chosen on simulated homes and on CSI-Bench's development set-ups:
    ``python -m benchmarks.adaptation --development``.

    Attributes
    ----------
    center_count
        Kernel centers of each member of a `Correction`.
    l2_penalty
        Regularization, relative to a loss in which a sample has a weight of about 1.
    stranger_weight
        Total weight of the stored strangers, relative to that of the link's people.
    radius_quantile, radius_ratio, min_squared_radius
        A center's squared radius is this multiple of this quantile of the other movers' squared distances
        to their nearest center. The minimum applies when most of their segments are centers.
    biases
        Log odds added to ``human``. The first with which no more people are missed is used.
    min_removed_alarm_count, max_remaining_fraction
        Held-out false alarms must fall by this many, and to this fraction. On real links, smaller falls did
        not carry over to new clips, and those models lost people.
    mislabel_quantile, max_mislabeled_fraction, clear_log_odds, min_clear_fraction
        An inferred sample of people is set aside if its score is below this quantile of the other movers'
        scores. That applies only if at most this fraction are, and this fraction of the rest is clear.
    max_fold_count
        Number of members, and of folds in the adoption test.
    min_group_count
        Required of people, and of other movers. With fewer than three groups, no member could be validated.
    max_sample_count, max_row_count
        Limits on the samples of either class, and on the segments fitted to. They bound time and memory.
    max_false_alarms_per_week, min_people_found
        The targets of the assessment.
    """

    center_count: int = 160
    l2_penalty: float = 0.003
    stranger_weight: float = 1.0
    radius_quantile: float = 0.99
    radius_ratio: float = 2.0
    min_squared_radius: float = 1.0
    biases: tuple[float, ...] = (0.0, 0.5, 1.0, 2.0, 3.0)
    min_removed_alarm_count: int = 3
    max_remaining_fraction: float = 0.5
    mislabel_quantile: float = 0.95
    max_mislabeled_fraction: float = 1 / 3
    clear_log_odds: float = 2.0
    min_clear_fraction: float = 0.9
    max_fold_count: int = 5
    min_group_count: int = 3
    max_sample_count: int = 1000
    max_row_count: int = 8000
    max_false_alarms_per_week: float = 1.0
    min_people_found: float = 0.9


PARAMETERS = AdaptationParameters()
