"""Resolution of a ``model`` argument to a `SegmentModel`."""

import os
from functools import cache

from wavesight.core.model_directory import BUNDLED_MODELS_DIRECTORY, ModelDirectory, load_model
from wavesight.intrusion.network import INTRUSION_TASK, NetworkModel
from wavesight.source.adapted import AdaptedModel, get_base_directory, read_correction
from wavesight.source.calibration import DISTRIBUTIONS_FILE_NAME, CalibratedModel
from wavesight.source.protocol import Ensemble, SegmentModel
from wavesight.source.svm import ADAPTED_ARCH, SOURCE_TASK, SVM_ARCH, load_source_model

MAX_CACHED_MODELS = 8

type ModelSpec = str | os.PathLike[str] | ModelDirectory | SegmentModel | None
_model_cache: dict[str, SegmentModel] = {}


def load_segment_model(model: ModelSpec = None) -> SegmentModel:
    """Load the model in a directory, or the default for None. Equal directories give the same object."""
    if model is None:
        return load_default_model()
    if not isinstance(model, str | os.PathLike | ModelDirectory):
        return model
    path = model.path if isinstance(model, ModelDirectory) else model
    directory = load_model(path, SOURCE_TASK, INTRUSION_TASK)
    key = repr((directory.card, directory.files))
    if key not in _model_cache:
        if len(_model_cache) >= MAX_CACHED_MODELS:
            _model_cache.clear()
        _model_cache[key] = _open_model(directory)
    return _model_cache[key]


@cache
def load_default_model() -> CalibratedModel:
    """Load the calibrated ensemble of the bundled SVM and the bundled network, in that order."""
    network = NetworkModel(load_model(BUNDLED_MODELS_DIRECTORY / INTRUSION_TASK, INTRUSION_TASK))
    distributions = load_model(BUNDLED_MODELS_DIRECTORY / SOURCE_TASK).read_arrays(DISTRIBUTIONS_FILE_NAME)
    return CalibratedModel(Ensemble(load_source_model(), network), distributions)


def _open_model(directory: ModelDirectory) -> SegmentModel:
    if directory.card.arch == SVM_ARCH:
        return load_source_model(directory)
    if directory.card.arch == ADAPTED_ARCH:
        return _open_taught_model(directory)
    network = NetworkModel(directory)
    network.validate_graph()  # Fail at startup, not at the first intrusion.
    return network


def _open_taught_model(directory: ModelDirectory) -> SegmentModel:
    base_directory = get_base_directory(directory)
    base = _open_model(base_directory) if base_directory else load_default_model()
    correction = read_correction(directory)
    # The ensemble hides the base's probabilities, so that a link adapts on top of the taught model.
    return Ensemble(AdaptedModel(base, correction)) if correction else base
