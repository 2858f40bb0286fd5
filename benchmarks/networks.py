"""Networks on the A-ACF, side by side: `python -m benchmarks.networks [--models DIR] [--rooms N] [PART ...]`.

The default sizes take up to 15 minutes of one core. With `--models`, a stopped run keeps its models.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.special import softmax

from benchmarks.common import print_table
from benchmarks.intrusion import (
    IMAGE_DIRECTORY,
    VISIT_COLUMNS,
    StatelessNetwork,
    format_visits,
    make_visit_scenes,
    score_visits,
)
from benchmarks.source import SCORE_COLUMNS, format_scores
from tests.support.source_data import read_csibench_clips
from wavesight.core.errors import ModelError
from wavesight.core.labels import SOURCE_LABELS
from wavesight.core.model_directory import BUNDLED_MODELS_DIRECTORY, CARD_FILE_NAME, load_model
from wavesight.core.onnx_session import OnnxSession
from wavesight.intrusion.aacf import AACF_ROW_COUNT, ROW_COUNT, SEGMENT_S
from wavesight.intrusion.decider import Decider
from wavesight.intrusion.network import SEGMENT_OUTPUT
from wavesight.signal.frames import measure
from wavesight.simulation.scene import Mover
from wavesight.simulation.scenes import NON_HUMAN_LABELS, sample_kind
from wavesight.source.segments import count_hops
from wavesight.training.clips import (
    CLIPS_PER_ROOM,
    FIRST_TEST_INDEX,
    Clip,
    make_clip_scene,
    render_clip,
    simulate_clip,
)
from wavesight.training.networks.aacf_networks import ARCHITECTURES, IMAGE_WEIGHTS, build_network
from wavesight.training.networks.export import count_flops, count_parameters, measure_latencies_s
from wavesight.training.networks.source_training import TrainingConfig, TrainingData, train_on_sequences
from wavesight.training.sequences import (
    make_clip_sequence,
    make_segment_examples,
    make_training_scene,
    render_sequence,
)
from wavesight.training.source_scores import score_decisions

IMAGE_EPOCH_COUNT, REAL_EPOCH_COUNT = 4, 8
TEST_CLIP_COUNT = 400
SUBJECTS = ("seen", "unseen", "coexisting")
VARIANTS = [
    (arch, pretrained)
    for arch in ARCHITECTURES
    for pretrained in (False, True)[: 1 + (arch in IMAGE_WEIGHTS)]
]


def format_name(arch, pretrained):
    """Return a network's name in tables and directories."""
    return arch + ", pretrained" * pretrained


def score_segments(directory, sequences):
    """Return the balanced accuracy in percent on single segments, human against non-human."""
    session, examples = (
        OnnxSession(directory.read()),
        make_segment_examples([sequence for sequence in sequences if len(sequence.classes)], stride=3),
    )
    states = [
        np.zeros((len(examples), *shape[1:]), np.float32) for shape in list(session.inputs.values())[1:]
    ]
    logits = session.run_batched(examples.inputs, *states)[SEGMENT_OUTPUT]
    is_predicted_human, is_human = softmax(logits, axis=1)[:, 0] >= 0.5, examples.targets["source"] == 0
    recalls = [(is_predicted_human == is_human)[mask].mean() for mask in (is_human, ~is_human) if mask.any()]
    return round(100 * float(np.mean(recalls)), 1)


class Comparison:
    """The studies, which share simulated clips and the trained models in `model_directory`."""

    def __init__(self, model_directory, room_count):
        self.model_directory, self.room_count = model_directory, room_count

    @cache  # noqa: B019
    def simulate_clips(self, part):
        """``training`` clips; or in new rooms, subjects that are ``seen``, ``unseen`` or ``coexisting``."""
        count = self.room_count * CLIPS_PER_ROOM
        if part == "training":
            return [simulate_clip(index) for index in range(count)]
        clips = []
        for index in range(FIRST_TEST_INDEX, FIRST_TEST_INDEX + TEST_CLIP_COUNT):
            scene, rng = make_clip_scene(index)[0], np.random.default_rng(index)
            if part == "seen":
                scene = replace(scene, movers=make_clip_scene(index % count)[0].movers[:1])
                scene = replace(scene, movers=(replace(scene.movers[0], zone_m=None, wall_db=0.0),))
            elif part == "coexisting":
                if scene.movers[0].label != SOURCE_LABELS[0]:
                    continue
                second_mover = Mover(sample_kind(str(rng.choice(NON_HUMAN_LABELS)), rng), subject=index)
                scene = replace(scene, movers=(scene.movers[0], second_mover))
            clips.append(render_clip(scene))
        return clips

    @cache  # noqa: B019
    def make_sequences(self, part, segment_s=SEGMENT_S):
        return [make_clip_sequence(clip, segment_s) for clip in self.simulate_clips(part)]

    def load_or_train(self, name, get_sequences, config):
        """Load the model `name`, after training it if it does not exist."""
        directory = self.model_directory / name
        if not (directory / CARD_FILE_NAME).exists():
            data, start_s = get_sequences(), time.process_time()
            train_on_sequences(data, directory, config)
            (directory / "cpu_s.txt").write_text(f"{time.process_time() - start_s:.0f}")
        return load_model(directory)

    def load_or_train_architecture(self, arch, pretrained=False):
        config = TrainingConfig(
            "source", arch, pretrained, IMAGE_EPOCH_COUNT if arch in IMAGE_WEIGHTS else None
        )
        return self.load_or_train(
            format_name(arch, pretrained), lambda: self.make_sequences("training"), config
        )

    def compare_architectures(self):
        rows, directories = [], {}
        tests = [
            TrainingData.from_sequences(self.make_sequences("training"), 0).sequences[1],
            *map(self.make_sequences, SUBJECTS),
        ]
        feature_map = np.zeros((1, ROW_COUNT, count_hops(SEGMENT_S)), np.float32)
        for arch, pretrained in VARIANTS:
            try:
                directory = directories[format_name(arch, pretrained)] = self.load_or_train_architecture(
                    arch, pretrained
                )
            except ModelError as error:
                print(f"Left out: {error}")
                continue
            network = build_network(arch, feature_map.shape[-1], len(SOURCE_LABELS))
            rows.append([
                format_name(arch, pretrained),
                *(score_segments(directory, sequences) for sequences in tests),
                f"{count_parameters(network) / 1e3:,.0f}",
                f"{count_flops(network, feature_map) / 1e6:.1f}",
                f"{1e3 * measure_latencies_s([directory.read()], feature_map)[0]:.2f}",
                directory.card.training["epochs"],
                (directory.path / "cpu_s.txt").read_text(),
            ])  # fmt: skip
        bundled = load_model(BUNDLED_MODELS_DIRECTORY / "intrusion")
        rows.append(
            [
                "compact, as bundled",
                "-",
                *(score_segments(bundled, sequences) for sequences in tests[1:]),
                *"-----",
            ]
        )
        header = ["Network", "Validation %", "Seen subjects %", "Unseen %", "Coexisting %"]
        header += ["k parameters", "MFLOPs", "ms", "Epochs", "Training CPU s"]
        print_table(f"{directory.card.training['segments']} training segments, simulated", header, rows)
        plot_convergence(directories)

    def compare_inputs(self):
        rows = []
        for segment_s in (1.0, 2.0, 3.0, 6.0):
            sequences = self.make_sequences("training", segment_s)
            directory = self.load_or_train(
                f"{segment_s:g} s", sequences.copy, TrainingConfig("source", "compact")
            )
            rows.append(
                [f"{segment_s:g} s", score_segments(directory, self.make_sequences("unseen", segment_s))]
            )

        def mask_extra_rows(part):
            row_mask = (np.arange(ROW_COUNT) < AACF_ROW_COUNT)[:, np.newaxis]
            return [
                replace(sequence, feature_maps=sequence.feature_maps * row_mask)
                for sequence in self.make_sequences(part)
            ]

        directory = self.load_or_train(
            "aacf-only", lambda: mask_extra_rows("training"), TrainingConfig("source", "compact")
        )
        rows.append(["3 s, A-ACF rows alone", score_segments(directory, mask_extra_rows("unseen"))])
        print_table("Window length, compact, simulated", ["Segment", "Unseen %"], rows)

    def compare_rates(self):
        """Score the same scenes at each rate, with one model trained on mixed rates."""
        rows, scenes = (
            [],
            [
                make_clip_scene(index)[0]
                for index in range(FIRST_TEST_INDEX, FIRST_TEST_INDEX + TEST_CLIP_COUNT // 2)
            ],
        )
        for rate_hz in (25, 50, 100, 200, 500):
            clips = [
                render_clip(replace(scene, radio=replace(scene.radio, rate_hz=rate_hz))) for scene in scenes
            ]
            rows.append(
                [
                    rate_hz,
                    score_segments(
                        self.load_or_train_architecture("compact"), list(map(make_clip_sequence, clips))
                    ),
                ]
            )
        print_table("Packet rate, compact, simulated", ["Packets/s", "Unseen %"], rows)

    def compare_intrunet(self):
        def make_training_sequences():
            return self.make_sequences("training") + [
                render_sequence(make_training_scene(room)) for room in range(self.room_count // 2)
            ]

        directory = self.load_or_train(
            "intrunet",
            make_training_sequences,
            TrainingConfig("intrusion", "resnet18", True, IMAGE_EPOCH_COUNT),
        )
        decider_arguments = {
            "ResNet-18 and LSTM": (directory,),
            "Without the LSTM": (StatelessNetwork(directory),),
        }
        visits = score_visits(
            make_visit_scenes("unseen", TEST_CLIP_COUNT // 2, training_room_count=self.room_count),
            decider_arguments,
        )
        rows = [[name, *format_visits(visits[name])] for name in decider_arguments]
        print_table("Wi-IntruNet per visit in unseen rooms, simulated", ["Model", *VISIT_COLUMNS], rows)

    def compare_real(self):
        """Score human against non-human per CSI-Bench clip, with each of its three sites held out."""
        clips = [
            Clip(measure(clip.link), clip.label, clip.site, name=str(index))
            for index, clip in enumerate(read_csibench_clips())
        ]
        rows = []
        for arch, pretrained in (("mlp", 0), ("lenet", 0), ("gru", 0), ("compact", 0), ("resnet18", 1)):
            decisions, config = (
                [],
                TrainingConfig("source", arch, bool(pretrained), REAL_EPOCH_COUNT * (2 - pretrained)),
            )
            for site in sorted({clip.site for clip in clips}):
                sequences = [make_clip_sequence(clip) for clip in clips if clip.site != site]
                directory = self.load_or_train(f"{arch} without {site}", sequences.copy, config)
                decisions += [
                    (clip.label, Decider(directory).feed(clip.frames)) for clip in clips if clip.site == site
                ]
            rows.append([format_name(arch, pretrained), *format_scores(score_decisions(decisions))])
        simulated = [
            (clip.label, Decider(self.load_or_train_architecture("compact")).feed(clip.frames))
            for clip in clips
        ]
        rows.append(["compact, trained on simulated clips", *format_scores(score_decisions(simulated))])
        header = ["Network", *SCORE_COLUMNS]
        print_table(f"{len(clips)} CSI-Bench clips with each site held out, real", header, rows)


def plot_convergence(directories):
    """Write the manual's figure of training loss and validation accuracy by epoch."""
    figure = Figure(figsize=(9, 4), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    for name, directory in directories.items():
        history, arch = directory.card.training["history"], directory.card.arch
        epochs = np.arange(len(history["train_loss"])) + 1
        style = {"color": f"C{list(ARCHITECTURES).index(arch)}", "linestyle": "-" if name == arch else "--"}
        left.plot(epochs, history["train_loss"], label=name, **style)
        right.plot(epochs, [100 * epoch["source"] for epoch in history["validation_accuracy"]], **style)
    left.set(xlabel="Epoch", ylabel="Training loss")
    right.set(xlabel="Epoch", ylabel="Validation accuracy, %")
    figure.suptitle("Convergence on simulated segments")
    figure.legend(loc="outside right center")
    figure.savefig(IMAGE_DIRECTORY / "network-convergence.png", dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["architectures", "inputs", "rates", "intrunet", "real"])
    parser.add_argument("--models", type=Path, help="keep the trained models here")
    parser.add_argument("--rooms", type=int, default=200, help="simulated training rooms, of five clips each")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        comparison = Comparison(arguments.models or Path(temporary_directory), arguments.rooms)
        for part in arguments.parts:
            getattr(comparison, f"compare_{part}")()
    print(f"\nCPU time: {time.process_time() / 60:.1f} minutes")


if __name__ == "__main__":
    main()
