"""The work on one link's samples that runs in the background."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from wavesight.adaptation.adoption import adapt_link
from wavesight.adaptation.assessment import assess_link
from wavesight.adaptation.samples import MotionSample, make_sample
from wavesight.analysis.analyzer import Analyzer
from wavesight.core.model_directory import BUNDLED_MODELS_DIRECTORY, CARD_FILE_NAME
from wavesight.core.recording import Recording
from wavesight.detection.baseline import LinkBaseline
from wavesight.intrusion.alarm import DEFAULT_SENSITIVITY
from wavesight.intrusion.model import load_segment_model
from wavesight.service.config.settings import Settings
from wavesight.service.learning.batches import read_training_set
from wavesight.service.learning.files import AdaptationReport
from wavesight.source.adapted import AdaptedModel, Correction
from wavesight.source.calibration import CALIBRATION


class TrainingResult(NamedTuple):
    """The correction to use from now on, or None for the base model; and why."""

    correction: Correction | None
    report: AdaptationReport


class Trainer:
    """Adapts the configured `base` model, which `base_id` identifies by the content of its files."""

    def __init__(self, settings: Settings) -> None:
        self.base = load_segment_model(settings.model)
        self.sensitivity = DEFAULT_SENSITIVITY if settings.sensitivity is None else settings.sensitivity
        bundled = [BUNDLED_MODELS_DIRECTORY / "source", BUNDLED_MODELS_DIRECTORY / "intrusion"]
        # A model's card holds the checksums of its other files.
        cards = [
            directory / CARD_FILE_NAME for directory in ([settings.model] if settings.model else bundled)
        ]
        content = b"".join(map(Path.read_bytes, cards)) + repr(tuple(CALIBRATION)).encode()
        self.base_id = hashlib.sha256(content).hexdigest()[:16]

    def build_model(self, correction: Correction | None = None) -> AdaptedModel:
        """Return the base model with `correction`. Even with none, its decisions have a sample's features."""
        return AdaptedModel(self.base, correction)

    def create_analyzer(self, baseline: LinkBaseline | None = None) -> Analyzer:
        """Return a new analyzer with the configured options."""
        return Analyzer(model=self.build_model(), sensitivity=self.sensitivity, baseline=baseline)

    def analyze_clip(self, clip: Recording, baseline: LinkBaseline, label: str) -> MotionSample | None:
        """Return the sample of a marked motion's clip."""
        analyzer = self.create_analyzer(baseline)
        return make_sample(analyzer.feed(clip).decisions + analyzer.finish().decisions, label)

    def train_link(self, directory: Path, correction: Correction | None) -> TrainingResult:
        """Fit and test a model on the samples in a link's `directory`; `correction` is the one in use."""
        samples, samples_per_week, observed_weeks = read_training_set(directory, self.base_id)
        current = self.build_model(correction)
        adaptation = adapt_link(samples, self.base, current=current, sensitivity=self.sensitivity)
        person_count = sum(sample.is_human for sample in samples)
        report = AdaptationReport(
            person_samples=person_count,
            other_samples=len(samples) - person_count,
            days=len({sample.group for sample in samples}),
            summary=adaptation.description,
            assessment=assess_link(adaptation, samples_per_week, observed_weeks),
        )
        return TrainingResult(adaptation.model.correction if adaptation.model else None, report)
