"""Activity and location on four real sets: accuracy against the simple baselines, and what compression costs.

    python -m benchmarks.activity [accuracy] [compression] [reference] [--models DIR]

Every figure is the mean of three seeds. Models are cached in DIR, so a second run only scores and times them.
"""

import argparse
import gzip
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from tests.support.activity_data import SPLITS, compute_accuracy_percents, load_split
from wavesight.core.model_directory import CARD_FILE_NAME, load_model
from wavesight.training.activity import train_activity
from wavesight.training.compression import compress
from wavesight.training.networks.export import measure_latencies_s

SEEDS = (0, 1, 2)


class Split:
    """One training part with its test parts, and the models trained on it."""

    def __init__(self, name, part, directory):
        self.train, self.tests = load_split(name, part)
        self.name, self.part, self.directory = name, part, directory

    def train_models(self, arch="compact"):
        return [
            self._load_or_build(f"{arch}-{seed}", train_activity, self.train, arch=arch, seed=seed)
            for seed in SEEDS
        ]

    def compress_models(self, arch="compact", **options):
        tag = "-".join(map(str, [arch, "small", *options.values()]))
        return [
            self._load_or_build(f"{tag}-{seed}", compress, model.path, self.train, seed=seed, **options)
            for seed, model in zip(SEEDS, self.train_models(arch), strict=True)
        ]

    def _load_or_build(self, tag, build, *inputs, **options):
        path = self.directory / f"{self.name}-{self.part}-{tag}"
        if not (path / CARD_FILE_NAME).exists():
            start_s = time.process_time()
            build(*inputs, path, **options)
            print(f"{path.name}: {time.process_time() - start_s:.0f} s of CPU", flush=True)
        return load_model(path)


def score_models(models, test):
    """Each head's accuracy for each model."""
    results = [compute_accuracy_percents(model, test) for model in models]
    return {head: np.array([result[head] for result in results]) for head in results[0]}


def measure_group_latencies_us(groups, test):
    """The mean latency of each group of models."""
    graphs = [model.read() for models in groups for model in models]
    return 1e6 * np.reshape(
        measure_latencies_s(graphs, test[:1].to_windows(), rounds=25), (len(groups), -1)
    ).mean(1)


def measure_size_kb(models, pack=bytes):
    return round(np.mean([len(pack(model.read())) for model in models]) / 1000)


def report_accuracy(directory):
    rows = []
    for split in (Split(*key, directory) for key in SPLITS):
        for title, (test, baselines) in split.tests.items():
            scores = score_models(split.train_models(), test)
            for head, baseline in baselines.items():
                accuracies = scores[head]
                summary = f"{accuracies.mean():.1f} ({accuracies.min():.1f} to {accuracies.max():.1f})"
                rows.append(
                    [
                        split.name,
                        title,
                        head,
                        summary,
                        baseline,
                        f"{round(accuracies.mean(), 1) - baseline:+.1f}",
                    ]
                )
    print_table(
        "Real: the default model, in %", ["Set", "Split", "Head", "Accuracy", "Baseline", "Difference"], rows
    )


def report_compression(directory):
    rows = []
    for split in (
        Split(*key, directory) for key in SPLITS if key[1] == "trials" or key[0] != "wiar_distance"
    ):
        groups = [split.train_models(), split.compress_models()]
        for title, (test, _) in split.tests.items():
            before, after = (score_models(models, test) for models in groups)
            losses = [f"{before[head].mean() - after[head].mean():.1f}" for head in before]
            sizes = " to ".join(str(measure_size_kb(models)) for models in groups)
            times = " to ".join(
                f"{latency_us:.0f}" for latency_us in measure_group_latencies_us(groups, test)
            )
            rows.append([split.name, title, *[*losses, "-"][:2], sizes, times])
    header = ["Set", "Split", "Activity points lost", "Location points lost", "kB", "Microseconds"]
    print_table("Real: what the default compression costs", header, rows)


def report_reference(directory):
    split = Split("wiar_distance", "trials", directory)
    ((test, _),) = split.tests.values()
    groups = {
        "resnet1d": split.train_models("resnet1d"),
        "resnet1d, 80 % sparsity, 7 bits": split.compress_models("resnet1d", sparsity=0.8, bits=7),
        "resnet1d, compressed": split.compress_models("resnet1d"),
        "compact": split.train_models(),
        "compact, 80 % sparsity, 7 bits": split.compress_models(sparsity=0.8, bits=7),
        "compact, compressed": split.compress_models(),
    }
    times_us = measure_group_latencies_us(groups.values(), test)
    rows = [
        [
            name,
            *(f"{scores.mean():.1f}" for scores in score_models(models, test).values()),
            measure_size_kb(models),
            measure_size_kb(models, gzip.compress),
            f"{time_us:.0f}",
            f"{times_us[0] / time_us:.1f}",
        ]
        for (name, models), time_us in zip(groups.items(), times_us, strict=True)
    ]
    header = ["Model", "Activity %", "Location %", "kB", "kB gzipped", "Microseconds", "Times faster"]
    print_table("Real: wiar_distance, trials 1-6 to 7-8", header, rows)


if __name__ == "__main__":
    parts = {"accuracy": report_accuracy, "compression": report_compression, "reference": report_reference}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--models", type=Path, help="model cache directory; by default a temporary one")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for part in arguments.parts:
            parts[part](arguments.models or Path(temporary_directory))
