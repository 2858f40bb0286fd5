import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.support.network_data import RecurrentClassifier, split_by_group
from wavesight.core.errors import InputError
from wavesight.training.examples import Examples
from wavesight.training.networks.loop import Schedule, fit_network, run_inference, use_seed


def make_xor_examples(count=240):
    """Exclusive or, which is not linearly separable."""
    points = np.random.default_rng(0).normal(size=(count, 2)).astype(np.float32)
    return Examples(points, {"side": (points.prod(1) > 0).astype(np.int64)}, np.arange(count) % 6)


def build_perceptron(seed=0):
    with use_seed(seed):
        return nn.Sequential(
            nn.Linear(2, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 2)
        )


def test_training_learns_xor():
    network, (train, validation) = build_perceptron(), split_by_group(make_xor_examples())
    history = fit_network(network, train, validation, Schedule(epochs=25, learning_rate=0.03))
    assert history.validation_accuracy[history.best_epoch]["side"] > 0.9
    corners = np.array([[1, 1], [-1, 1], [-1, -1]], np.float32)
    assert run_inference(network, corners)[0].argmax(1).tolist() == [1, 0, 1]


def test_sample_weights_set_learned_prior():
    classes = np.arange(240) % 2
    examples = Examples(np.ones((240, 1)), {"class": classes}, np.arange(240) // 40, 0.5 + classes)
    with use_seed(0):
        network = nn.Linear(1, 2)
    fit_network(network, *split_by_group(examples), Schedule(learning_rate=0.05, label_smoothing=0.0))
    assert run_inference(network, np.ones((1, 1)))[0].softmax(1)[0].tolist() == pytest.approx(
        [0.25, 0.75], abs=0.03
    )


def test_balanced_loss_learns_rare_class_in_padded_sequences():
    steps = np.random.default_rng(0).normal(size=(96, 6, 1))
    targets = (steps[..., 0] > 1).astype(np.int64)
    targets[::2, 4:] = -1
    with use_seed(0):
        network = RecurrentClassifier(nn.LSTM, 1, 8, 2)
    parts = split_by_group(Examples(steps, {"high": targets}, np.arange(96)))
    fit_network(network, *parts, Schedule(epochs=25, learning_rate=0.05, balanced=True))
    assert run_inference(network, np.array([[[2.0], [-1.0], [1.6]]]))[0].argmax(-1).tolist() == [[1, 0, 1]]


@pytest.mark.parametrize(("seed", "resumed_from"), [(0, 3), (1, 0)])
def test_interrupted_run_resumes_to_identical_weights(tmp_path, seed, resumed_from):
    def raise_interrupt(progress):
        if progress > 0.55:
            raise KeyboardInterrupt

    def train_network(seed, **options):
        network, schedule = build_perceptron(), Schedule(epochs=6, seed=seed, checkpoint_interval_s=0)
        parts = split_by_group(make_xor_examples())
        return network, fit_network(
            network, *parts, schedule, augment=lambda x: x + torch.randn_like(x) / 9, **options
        )

    file = tmp_path / "state.npz"
    with pytest.raises(KeyboardInterrupt):
        train_network(0, checkpoint=file, on_progress=raise_interrupt)
    (resumed, history), (uninterrupted, _) = train_network(seed, checkpoint=file), train_network(seed)
    assert history.resumed_from_epoch == resumed_from
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)
    assert not file.exists()


def test_corrupt_checkpoint_is_logged_and_ignored(tmp_path, caplog):
    (tmp_path / "state.npz").write_bytes(b"PK truncated")
    parts = split_by_group(make_xor_examples())
    history = fit_network(build_perceptron(), *parts, Schedule(epochs=1), checkpoint=tmp_path / "state.npz")
    assert (history.resumed_from_epoch, len(history.train_loss)) == (0, 1)
    assert "cannot read the checkpoint" in caplog.text


def test_rising_validation_loss_stops_training():
    train = make_xor_examples()
    inverted = Examples(train.inputs, {"side": 1 - train.targets["side"]}, train.groups)
    history = fit_network(
        build_perceptron(), train, inverted, Schedule(epochs=50, early_stopping_epochs=3, learning_rate=0.03)
    )
    assert len(history.train_loss) == history.best_epoch + 4 < 10
    delayed = fit_network(
        build_perceptron(), train, inverted, Schedule(epochs=50, early_stopping_epochs=3, min_epochs=10)
    )
    assert delayed.best_epoch >= 9


@given(st.integers(0, 999), st.integers(2, 12))
def test_split_has_disjoint_groups_and_all_classes_in_training(seed, group_count):
    group = np.repeat(np.arange(group_count), 3)
    classes = np.where(np.arange(len(group)) == 0, 1, 0)
    train, validation = split_by_group(Examples(group, {"class": classes}, group), seed=seed)
    assert len(validation) and not set(train.groups) & set(validation.groups)
    assert set(train.targets["class"]) == {0, 1}


def test_split_of_single_group_raises():
    with pytest.raises(InputError, match="at least two"):
        split_by_group(Examples(np.zeros(4), {"class": np.arange(4) % 2}, np.zeros(4)))
