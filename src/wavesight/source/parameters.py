"""The tuned constants of Wi-MoID's decision."""

from dataclasses import dataclass

HUMAN, UNKNOWN = "human", "unknown"
MIN_SEGMENT_S = 2.0  # The motion detector's window, in which the onset lies.
MAX_SEGMENT_S = 6.0


@dataclass(frozen=True)
class SourceParameters:
    """Constants that turn segment probabilities into a decision.

    The defaults were chosen on simulated rooms (``python -m benchmarks.source_studies``) and checked on
    CSI-Bench's development subjects (``python -m benchmarks.source``). ``wavesight train source`` fits
    `min_kernel_similarity` and stores the first six in the model card.

    Attributes
    ----------
    human_bias
        Log odds added to ``human`` before the HMM; the option ``--caution``.
    self_transition_probability
        Probability that the source is the same 0.5 s later.
    overlap_weight
        Exponent of each segment's likelihood after the first, since consecutive segments overlap.
    unknown_threshold
        The source is ``unknown`` when the probability of ``human`` is in [`unknown_threshold`, 0.5).
        `EvidencePool` extends that interval symmetrically above 0.5.
    max_segment_s
        Duration to which the SVM's segments grow.
    min_kernel_similarity
        Below this kernel value to every support vector a segment is an outlier, and ``human`` gets the odds
        of the most probable label.
    min_emission_probability
        Floor of a segment's probabilities in the HMM.
    human_run_length
        After this many consecutive ``human`` decisions the event is ``human``, whatever came before.
    state_timeout_s
        Time without motion after which a model's recurrent state is reset; longer than a pet's pauses.
    segment_correlation
        Correlation between the errors of disjoint segments, for a model that is calibrated on real data.
        If it is positive, `EvidencePool` gives the labels and probabilities; otherwise the HMM does.
    """

    human_bias: float = 0.6
    self_transition_probability: float = 0.99
    overlap_weight: float = 0.25
    unknown_threshold: float = 0.45
    max_segment_s: float = MAX_SEGMENT_S
    min_kernel_similarity: float = 0.0
    min_emission_probability: float = 1e-4
    human_run_length: int = 20
    state_timeout_s: float = 15.0
    segment_correlation: float = 0.0
