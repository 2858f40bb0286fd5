"""The tuned constants of the ``compact`` activity network."""

from typing import NamedTuple


class CompactParameters(NamedTuple):
    """Chosen on folds in the training parts of WiAR, the UJI chair recordings, Widar3.0 and ESP-Fi HAR.

    ``python -m benchmarks.activity`` measures them. Those of the front ends and experts define the layout of
    ``weights.npz``, so stored models depend on them.
    """

    # Front ends.
    cosine_count: int = 7
    lags: tuple[int, ...] = (1, 2, 4, 8, 16)
    pooled_step_count: int = 16
    energy_floor: float = 1e-6
    relative_gain_floor: float = 1e-3
    blur_sigma_bins: float = 0.5
    # Experts. The second, on the signals' time course, generalizes less across subjects and days.
    expert_weights: tuple[float, float] = (1.0, 0.5)
    dropout: float = 0.2
    # Prototypes.
    max_prototype_count: int = 256
    projection_rank: int = 23
    covariance_shrinkage: float = 0.05
    kernel_core_radius: float = 0.7
    kernel_tail_exponent: float = 5.0
    max_logit_weight: float = 2.0
    logit_weight_level_count: int = 41
    fold_count: int = 5
    # Training and validation.
    epoch_range: tuple[int, int] = (20, 200)
    validation_block_count: int = 7
    tie_temperature: float = 0.1


COMPACT = CompactParameters()
