import json
from functools import partial

import numpy as np
import pytest

import wavesight
from wavesight.core.errors import InputError, ModelError
from wavesight.core.model_directory import CARD_FILE_NAME
from wavesight.core.onnx_session import OnnxSession
from wavesight.intrusion.aacf import LEVEL, ROW_COUNT
from wavesight.simulation.files import simulate_dataset
from wavesight.simulation.scene import Kind, Mover, Scene
from wavesight.training.compression import compress
from wavesight.training.evaluation import evaluate
from wavesight.training.sequences import (
    LabeledSequence,
    make_segment_examples,
    render_sequence,
    split_sequences,
)

torch = pytest.importorskip("torch")
from wavesight.training.networks import aacf_networks, source_training  # noqa: E402
from wavesight.training.networks.aacf_networks import (  # noqa: E402
    ARCHITECTURES,
    SequenceHead,
    StreamingNetwork,
    build_network,
)
from wavesight.training.networks.export import count_parameters, export_onnx  # noqa: E402

FEATURE_MAPS = np.random.default_rng(0).standard_normal((3, ROW_COUNT, 60)).astype(np.float32)


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    directory = tmp_path_factory.mktemp("captures")
    simulate_dataset(directory, sites=4, captures=2)
    return directory


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_has_full_gradients_and_exports(arch):
    network = build_network(arch, 60, 4)
    network(torch.tensor(FEATURE_MAPS))[0].square().sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    graph = export_onnx(StreamingNetwork(network), {"picture": FEATURE_MAPS}, ["segment"])
    assert OnnxSession(graph).run(FEATURE_MAPS[:1])["segment"].shape == (1, 4)


def test_pretrained_resnet_loads_imagenet_weights():
    try:
        first, second = (build_network("resnet18", 60, 4, pretrained=True).body for _ in range(2))
    except ModelError as error:
        pytest.skip(f"the model hub cannot be reached: {error}")
    assert torch.equal(first.network.conv1.weight, second.network.conv1.weight)
    assert (
        count_parameters(first) == 11_689_512 - 513_000 - 2 * 64 * 49
    )  # Minus the head and two input channels.


def test_streamed_lstm_state_matches_full_sequence():
    network, head = build_network("compact", 60, 4).eval(), SequenceHead(4).eval()
    state = np.zeros((3, 2, aacf_networks.LSTM_HIDDEN_SIZE), np.float32)
    names = ["segment", "sequence", "next_state"]
    session = OnnxSession(
        export_onnx(StreamingNetwork(network, head), {"picture": FEATURE_MAPS, "state": state}, names)
    )
    expected_logits = head(network(torch.tensor(FEATURE_MAPS))[1][None])[0][0].detach().numpy()
    state = state[:1]
    for feature_map, expected in zip(FEATURE_MAPS, expected_logits, strict=True):
        _, actual, state = session.run(feature_map[np.newaxis], state).values()
        assert actual[0] == pytest.approx(expected, abs=1e-5)


def test_segments_with_person_and_pet_are_labeled_human():
    movers = Mover(Kind.LARGE_DOG, 0, 20, speed_mps=0.8), Mover(Kind.WALK, 6, 12, speed_mps=1.0)
    classes = render_sequence(Scene(movers, 20)).classes
    assert classes[np.r_[True, np.diff(classes) != 0]].tolist() == [1, -1, 0, -1, 1]


def test_weak_segments_have_balanced_class_weights():
    """Nine in ten weak segments here are a pet's, and nine in ten strong ones a person's."""
    sequences = []
    for index in range(200):
        weak, feature_maps = index < 100, FEATURE_MAPS.copy()
        feature_maps[:, LEVEL] = -1 if weak else 1
        sequences.append(
            LabeledSequence(feature_maps, np.full(3, int(weak == (index % 10 > 0))), "", str(index), False)
        )
    examples = make_segment_examples(sequences)
    weak, human = examples.inputs[:, LEVEL, 0] < 0, examples.targets["source"] == 0
    fractions = [np.average(human[part], weights=examples.weights[part]) for part in (weak, ~weak)]
    assert fractions == pytest.approx([0.5, 0.9])


def test_validation_holds_out_whole_sites():
    sequences = [
        LabeledSequence(FEATURE_MAPS, np.full(3, index % 2), f"site-{index // 4}", str(index), False)
        for index in range(20)
    ]
    train, validation, held_out = split_sequences(sequences, seed=0)
    assert held_out == "sites"
    assert validation and not {sequence.site for sequence in train} & {
        sequence.site for sequence in validation
    }


def test_train_intrusion_then_evaluate_analyze_and_compress(captures, tmp_path):
    model = source_training.train_intrusion(captures, tmp_path / "model", arch="compact", epochs=6)
    assert model.card.simulated
    (scores,) = evaluate(model.path, captures)["splits"]
    assert scores["split"] == "training captures (not a test)"
    assert scores["intrusions_by_people"]["value"] > scores["intrusions_by_others"]["value"] + 0.3
    with pytest.raises(InputError, match="not refitted"):
        evaluate(model.path, captures, hold_out="site")
    compressed = compress(model.path, captures, tmp_path / "compressed", sparsity=0.5, bits=6)
    assert len(compressed.read()) < len(model.read()) / 2
    for directory in (model, compressed):
        assert wavesight.analyze(wavesight.simulate("walk").recording, model=directory.path).intrusions


def test_train_source_command_trains_network(cli, tmp_path):
    process = cli(
        "train", "source", "--arch", "LeNet", "--simulated", 40, "--epochs", 2, "-o", tmp_path, "--json"
    )
    card = json.loads(process.stdout)
    assert (card["task"], card["arch"], card["training"]["epochs"]) == ("source", "lenet", 2)
    event = wavesight.analyze(wavesight.simulate("walk").recording, model=tmp_path).events[0]
    assert sum(event.evidence[f"p_{label}"] for label in card["labels"]["source"]) == pytest.approx(
        1, abs=0.01
    )


def test_resumed_training_equals_uninterrupted_training(tmp_path, monkeypatch):
    monkeypatch.setattr(
        source_training, "Schedule", partial(source_training.Schedule, checkpoint_interval_s=0)
    )

    def train_model(name, on_progress=None):
        options = {"arch": "gru", "simulated": 30, "epochs": 4, "on_progress": on_progress}
        return source_training.train_source_network(None, tmp_path / name, **options)

    def interrupt(fraction):
        if fraction > 0.65:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_model("resumed", interrupt)
    assert not (tmp_path / "resumed" / CARD_FILE_NAME).exists()
    resumed = train_model("resumed")
    assert resumed.card.training["history"]["resumed_from_epoch"] == 2
    assert resumed.read() == train_model("uninterrupted").read()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"arch": "alexnet"}, "one of mlp, lenet"),
        ({"arch": "gru", "pretrained": True}, "gru has none"),
        ({"arch": "gru"}, "give labeled captures"),
        ({"arch": "gru", "simulated": 10**9}, "1 to 100000"),
        ({"arch": "gru", "simulated": 1}, "people and of a pet"),
    ],
)
def test_invalid_training_options_raise_input_error(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        source_training.train_source_network(None, tmp_path, **options)
