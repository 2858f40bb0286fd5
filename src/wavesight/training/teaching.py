"""`teach`: the monitor's adaptation, applied to labeled captures."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Unpack

import numpy as np

from wavesight.adaptation.adoption import adapt_link
from wavesight.adaptation.parameters import PARAMETERS
from wavesight.adaptation.results import ErrorCounts
from wavesight.adaptation.samples import (
    BASE_PROBABILITY,
    FIRST,
    LINK_AGE,
    MOTION,
    TIME,
    MotionSample,
    make_sample,
)
from wavesight.adaptation.strangers import load_strangers
from wavesight.analysis.analyzer import Analyzer
from wavesight.core.errors import InputError
from wavesight.core.labels import EMPTY_LABEL
from wavesight.core.model_directory import (
    ARRAYS_FILE_NAME,
    ModelCard,
    ModelDirectory,
    check_output_directory,
    load_model,
    save_model,
)
from wavesight.core.recording import Recording
from wavesight.core.text import FilePath
from wavesight.intrusion.decider import IntrusionDecision
from wavesight.intrusion.model import load_segment_model
from wavesight.intrusion.network import INTRUSION_TASK
from wavesight.io.capture import ReadOptionValues
from wavesight.source.adapted import BASE_FILE_PREFIX, AdaptedModel, compute_log_odds
from wavesight.source.classifier import MIN_CLASSIFICATION_RATE_HZ
from wavesight.source.parameters import MAX_SEGMENT_S, MIN_SEGMENT_S
from wavesight.source.protocol import SegmentModel
from wavesight.source.segments import DECISION_INTERVAL_S
from wavesight.source.svm import ADAPTED_ARCH, SOURCE_TASK
from wavesight.training.clips import ProgressCallback, compute_checksum, ignore_progress, read_busiest_link
from wavesight.training.labeled_captures import find_captures

SAMPLE_S = 24.0  # Longer than the alarm rule's longest wait.
MIN_DECISION_COUNT = 8
# In simulated homes, most walkers and few large dogs exceed this quantile of the stored strangers.
MISLABEL_QUANTILE = 0.4
MISLABEL_MARGIN_LOG_ODDS = 1.0  # On many real links the base gives pets and people about equal odds.


@dataclass(frozen=True)
class RateChange:
    """An error rate before and after adaptation, and the number of 0.5 s decisions behind it."""

    before: float
    after: float
    decisions: int


@dataclass(frozen=True)
class AdaptationResult:
    """A taught model and its effect on the alarm.

    Attributes
    ----------
    model : SegmentModel
        The saved model. Unless `adopted`, it decides exactly as the base model does.
    people_missed, false_alarms : RateChange or None
        Fractions of samples of up to 24 s, on captures held out in turn; None without such captures.
    strangers_missed : RateChange
        The same for the stored strangers.
    simulated : bool
        True if any capture is simulated.
    adopted : bool
        True if false alarms fell and no more people were missed.
    description : str
        What was learned, or why nothing was.
    """

    model: SegmentModel
    people_missed: RateChange | None
    false_alarms: RateChange | None
    strangers_missed: RateChange | None
    simulated: bool
    adopted: bool
    description: str

    @property
    def changes(self) -> dict[str, RateChange | None]:
        """The three rates, by name."""
        return {name: getattr(self, name) for name in ("people_missed", "false_alarms", "strangers_missed")}

    def to_dict(self) -> dict[str, Any]:
        """Return all but `model` as JSON values."""
        changes = {name: change and asdict(change) for name, change in self.changes.items()}
        return {
            "simulated": self.simulated,
            **changes,
            "adopted": self.adopted,
            "description": self.description,
        }


@dataclass(frozen=True)
class DecidedCapture:
    """A labeled capture, reduced to the base model's decisions. Equal captures have equal checksums."""

    label: str
    checksum: int
    duration_s: float
    simulated: bool
    decisions: list[IntrusionDecision]


def teach(
    data: FilePath,
    output: FilePath,
    *,
    base: FilePath | None = None,
    seed: int = 0,
    force: bool = False,
    on_progress: ProgressCallback = ignore_progress,
    **options: Unpack[ReadOptionValues],
) -> AdaptationResult:
    """Adapt the model that `analyze` uses to a few labeled minutes of one link, and save it.

    If the adapted model is not better on held-out captures, the saved model equals the base model.

    Parameters
    ----------
    data : path
        A directory of ``<label>/<file>`` or ``<site>/<label>/<file>``, or a table.
    output : path
        The model directory to write. An earlier source model in it is replaced.
    base : path, optional
        The model to adapt, which is copied into `output`. The default is that of `analyze`.
    seed : int
        Seed of the subsampling.
    force : bool
        Also replace files in `output` that are not a source model's.
    on_progress : callable, optional
        Receives the fraction of captures read, from 0 to 1.
    **options
        Passed to `read`, such as `rate_hz` and `carrier_hz`.

    Returns
    -------
    AdaptationResult
        The model, and its error rates before and after.

    Raises
    ------
    InputError
        If the captures hold almost no motion, or people seem to be labeled as other movers. Nothing is
        written then.

    Examples
    --------
    >>> teach("my-home", "my-model").false_alarms.after  # doctest: +SKIP
    """
    check_output_directory(output, SOURCE_TASK, force=force)
    base_directory = None if base is None else load_model(base, SOURCE_TASK, INTRUSION_TASK)
    base_model, captures = load_segment_model(base_directory), []
    entries = [entry for entry in find_captures(data) if entry.label != EMPTY_LABEL]
    for entry in entries:
        captures.append(decide_capture(read_busiest_link(entry.path, **options), entry.label, base_model))
        on_progress(len(captures) / len(entries))
    samples = make_samples(captures)
    _validate_samples(samples)
    adaptation = adapt_link(samples, base_model, seed=seed)

    people, others = ([sample for sample in samples if sample.is_human == flag] for flag in (True, False))
    result = AdaptationResult(
        base_model,
        _make_rate_change(adaptation.people_missed, people),
        _make_rate_change(adaptation.false_alarms, others),
        _make_rate_change(adaptation.strangers_missed, load_strangers()),
        any(capture.simulated for capture in captures),
        adaptation.model is not None,
        adaptation.description,
    )
    card = ModelCard(
        SOURCE_TASK,
        ADAPTED_ARCH,
        labels={SOURCE_TASK: list(base_model.labels)},
        training={
            "captures": dict(Counter(capture.label for capture in captures)),
            "sites": sorted({entry.site for entry in entries}),
            "checksums": sorted(capture.checksum for capture in captures),
            "taught_from": base_directory.card.training if base_directory else "default",
            "seed": seed,
        },
        simulated=all(capture.simulated for capture in captures),
        accuracy={"captures held out": result.to_dict()},
    )
    directory = _save_taught_model(output, card, adaptation.model, base_directory, force=force)
    return replace(result, model=load_segment_model(directory))


def decide_capture(link: Recording, label: str, base: SegmentModel) -> DecidedCapture:
    """Run the pipeline of `analyze` on one link."""
    analyzer = Analyzer(model=AdaptedModel(base))
    decisions = analyzer.feed(link).decisions + analyzer.finish().decisions
    duration_s = float(link.time_s[-1] - link.time_s[0])
    return DecidedCapture(label, compute_checksum(link), duration_s, link.simulated, decisions)


def make_samples(captures: Sequence[DecidedCapture]) -> list[MotionSample]:
    """Cut captures into samples of about `SAMPLE_S`. A capture is a group, and a duplicate is dropped.

    The captures of a label with too few groups are split in time, with gaps so that no segments overlap.
    """
    captures = list({(item.label, item.checksum): item for item in captures if item.decisions}.values())
    capture_counts, samples = Counter(capture.label for capture in captures), []
    for capture in captures:
        start_s = capture.decisions[0].t
        span_s = capture.decisions[-1].t - start_s + MAX_SEGMENT_S + DECISION_INTERVAL_S
        block_count = 1
        if capture_counts[capture.label] < PARAMETERS.min_group_count:
            block_count = min(max(int(span_s / (2 * MAX_SEGMENT_S)), 1), PARAMETERS.max_fold_count)
        period_s = span_s / block_count
        block_s = period_s - MAX_SEGMENT_S
        piece_s = block_s / max(int(block_s / SAMPLE_S), 1)
        pieces: dict[tuple[float, float], list[IntrusionDecision]] = {}
        for decision in capture.decisions:
            block, offset_s = divmod(decision.t - start_s, period_s)
            if offset_s < block_s:
                pieces.setdefault((block, offset_s // piece_s), []).append(decision)
        recorded_s = block_s if block_count > 1 else max(block_s, capture.duration_s - MIN_SEGMENT_S)
        for (block, _), decisions in pieces.items():
            if sample := make_sample(decisions, capture.label, f"{capture.checksum:08x}-{block:g}"):
                samples.append(_loop_sample(sample, recorded_s))
    return samples


def _loop_sample(sample: MotionSample, period_s: float) -> MotionSample:
    """Repeat a short recording up to `SAMPLE_S`, since it ends before the alarm rule has decided."""
    repeat_count = math.ceil(SAMPLE_S / max(period_s, MIN_SEGMENT_S))
    rows = np.tile(sample.rows, (repeat_count, 1, 1))
    rows[:, :, [TIME, LINK_AGE]] += period_s * np.arange(repeat_count)[:, np.newaxis, np.newaxis]
    if period_s - sample.rows[-1, TIME] < MIN_SEGMENT_S:  # The event continues into the repetition.
        rows[1:, 0, FIRST], rows[1:, 0, MOTION] = False, min(sample.rows[0, MOTION], DECISION_INTERVAL_S)
    return replace(sample, rows=np.concatenate(rows))


def _validate_samples(samples: Sequence[MotionSample]) -> None:
    """Raise `InputError` if there is almost no motion, or if the other movers seem to be people."""
    people, others, strangers = (
        np.concatenate([np.empty(0), *(sample.classified_rows[:, BASE_PROBABILITY] for sample in population)])
        for population in (
            [sample for sample in samples if sample.is_human],
            [sample for sample in samples if not sample.is_human],
            load_strangers(),
        )
    )
    if len(people) + len(others) < MIN_DECISION_COUNT:
        raise InputError(
            "the captures contain too little labeled, detected motion to fit and validate; record a minute "
            f"of each mover at {MIN_CLASSIFICATION_RATE_HZ:g} packets/s or more"
        )
    threshold = np.quantile(compute_log_odds(strangers), MISLABEL_QUANTILE)
    if len(people):
        threshold = max(threshold, np.median(compute_log_odds(people)) + MISLABEL_MARGIN_LOG_ODDS)
    if len(others) and (median := np.median(compute_log_odds(others))) > threshold:
        raise InputError(
            "refused: the taught model would miss people, since the captures labeled as non-human look more "
            f"like people than people do (median log odds {median:.1f}, limit {threshold:.1f}); check the "
            "labels, and add captures of people in every room"
        )


def _make_rate_change(counts: ErrorCounts, samples: Sequence[MotionSample]) -> RateChange | None:
    if not counts.count:
        return None
    decision_count = sum(len(sample.rows) for sample in samples)
    return RateChange(counts.before / counts.count, counts.after / counts.count, decision_count)


def _save_taught_model(
    output: FilePath, card: ModelCard, model: AdaptedModel | None, base: ModelDirectory | None, *, force: bool
) -> ModelDirectory:
    files = {ARRAYS_FILE_NAME: model.correction.to_bytes()} if model and model.correction else {}
    if base:
        files |= {BASE_FILE_PREFIX + name: base.read(name) for name in base.files}
        card = replace(card, settings={"base": asdict(base.card)})
    return save_model(output, card, files, force=force)
