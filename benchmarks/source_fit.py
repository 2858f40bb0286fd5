"""Rebuild the bundled SVM and its feature distributions: `python -m benchmarks.source_fit` (5 CPU minutes).

The real people are those of the MIT-licensed sets: the development subjects of homes/falls, and pulse.
The ialr set is below the packet rate at which motion is classified.
"""

import numpy as np

import wavesight
from tests.support.data import DATA_DIRECTORY
from tests.support.homes import SUBJECTS
from tests.support.source_data import read_walks
from wavesight.core.model_directory import ARRAYS_FILE_NAME, BUNDLED_MODELS_DIRECTORY, pack_arrays, save_model
from wavesight.source.calibration import DISTRIBUTIONS_FILE_NAME
from wavesight.source.features import FEATURES, LINK_FEATURES
from wavesight.source.parameters import HUMAN, SourceParameters
from wavesight.training.clips import Clip
from wavesight.training.segmented_clips import segment_clip, stack_features
from wavesight.training.source_svm import fit_svm
from wavesight.training.source_training import simulate_training_clips

SIMULATED_CLIP_COUNT, CAUTION = 9000, 0.8
# These describe the receiver more than the mover, and would make every new device novel.
RECEIVER_FEATURES = (
    *LINK_FEATURES, "noise_db", "change_short_db", "depth_flutter_db", "haste_flutter_db", "pace_flutter"
)  # fmt: skip
COVARIANCE_RIDGE = 0.02


def read_real_clips():
    """Return the segmented clips of real people. A subject of homes/falls counts as a site."""
    links = [
        (subject, wavesight.read(path)[0])
        for subject in sorted(SUBJECTS["development"])
        for path in sorted((DATA_DIRECTORY / "homes" / "falls" / subject).rglob("*.npz"))
    ]
    links += [(data_set, link) for data_set, link in read_walks() if data_set == "pulse"]
    return [
        segment_clip(Clip(wavesight.measure(link), HUMAN, site, carrier_hz=link.carrier_hz))
        for site, link in links
    ]


def fit_distributions(clips, labels):
    """Return the `distributions` of `CalibratedModel`."""
    features, classes, _ = stack_features(clips, labels)
    mask = ~np.isin(FEATURES, RECEIVER_FEATURES)
    means, whitening = np.zeros((len(labels), len(mask))), np.zeros((len(labels), len(mask), mask.sum()))
    for index in range(len(labels)):
        values = features[classes == index][:, mask]
        means[index, mask], deviations = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        correlation = np.cov(np.nan_to_num((values - means[index, mask]) / deviations).T)
        precision = np.linalg.inv(correlation + COVARIANCE_RIDGE * np.eye(mask.sum())) / mask.sum()
        whitening[index, mask] = np.linalg.cholesky(precision) / deviations[:, np.newaxis]
    return {"means": means.astype(np.float32), "whitening": whitening.astype(np.float32)}


def write_model(svm, real_clips, simulated_clips):
    """Write an SVM and the distributions of its training clips as the bundled source model."""
    training = {
        "captures": {HUMAN: len(real_clips)},
        "data_sets": ["Embedded_WiFi_Sensing (MIT)", "pulse-wifi-sensing (MIT)"],
        "simulated_clips": len(simulated_clips),
        "seed": 0,
    }
    files = {
        ARRAYS_FILE_NAME: pack_arrays(svm.export_arrays()),
        DISTRIBUTIONS_FILE_NAME: pack_arrays(fit_distributions(real_clips + simulated_clips, svm.labels)),
    }
    save_model(BUNDLED_MODELS_DIRECTORY / "source", svm.build_card(training=training), files)


def main():
    real_clips, simulated_clips = read_real_clips(), simulate_training_clips(SIMULATED_CLIP_COUNT)
    svm = fit_svm(real_clips + simulated_clips, parameters=SourceParameters(human_bias=CAUTION))
    write_model(svm, real_clips, simulated_clips)


if __name__ == "__main__":
    main()
