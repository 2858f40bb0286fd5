import io
import json
import os

import numpy as np
import pytest

from wavesight.core.errors import ModelError
from wavesight.core.model_directory import (
    ARRAYS_FILE_NAME,
    CARD_FILE_NAME,
    GRAPH_FILE_NAME,
    ModelCard,
    load_model,
    pack_arrays,
    save_model,
)
from wavesight.core.onnx_session import OnnxSession

SOURCE_CARD = ModelCard(task="source", arch="svm", labels={"source": ["human", "pet"]})


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "model", SOURCE_CARD, {ARRAYS_FILE_NAME: pack_arrays({"w": [1.0, 2.0]})})


def edit_card(model, **changes):
    file = model.path / CARD_FILE_NAME
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_saved_model_round_trips(model):
    loaded = load_model(model.path, "source")
    assert loaded.card == SOURCE_CARD
    assert loaded.read_arrays()["w"].tolist() == [1.0, 2.0]


def test_format_version_1_opens(tmp_path):
    (tmp_path / GRAPH_FILE_NAME).write_bytes(b"123456789")  # The check string of CRC-32.
    (tmp_path / CARD_FILE_NAME).write_text(
        '{"format": "wavesight-model", "format_version": 1, "task": "activity", "arch": "", "labels": {},'
        '"input": {}, "training": {}, "simulated": true, "accuracy": {}, "settings": {},'
        f'"files": {{"model.onnx": {0xCBF43926}}}}}'
    )
    assert load_model(tmp_path).read() == b"123456789"


def test_saving_again_replaces_only_the_model(model):
    (model.path / "notes.txt").write_text("user data")
    save_model(model.path, SOURCE_CARD, {GRAPH_FILE_NAME: b"graph"})
    assert {file.name for file in model.path.iterdir()} == {CARD_FILE_NAME, GRAPH_FILE_NAME, "notes.txt"}


@pytest.mark.parametrize("name", [GRAPH_FILE_NAME, CARD_FILE_NAME])
def test_user_file_is_replaced_only_with_force(tmp_path, name):
    (tmp_path / name).write_text("user data")
    with pytest.raises(ModelError, match="choose another directory"):
        save_model(tmp_path, SOURCE_CARD, {GRAPH_FILE_NAME: b"graph"})
    assert (tmp_path / name).read_text() == "user data"
    assert save_model(tmp_path, SOURCE_CARD, {GRAPH_FILE_NAME: b"graph"}, force=True).read() == b"graph"


def test_model_for_another_task_is_not_replaced(model):
    with pytest.raises(ModelError, match="choose another directory"):
        save_model(model.path, ModelCard(task="activity"), {GRAPH_FILE_NAME: b"graph"})
    with pytest.raises(ModelError, match="give one for activity"):
        load_model(model.path, "activity")


def test_full_disk_preserves_previous_model(model, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        save_model(model.path, SOURCE_CARD, {ARRAYS_FILE_NAME: pack_arrays({"w": [3.0]})})
    assert load_model(model.path).read_arrays()["w"].tolist() == [1.0, 2.0]
    assert {file.name for file in model.path.iterdir()} == {CARD_FILE_NAME, ARRAYS_FILE_NAME}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "upgrade wavesight"),
        ({"labels": 3}, "labels must be a dict"),
        ({"files": {"../other": 0}}, "outside its directory"),
        ({"files": {ARRAYS_FILE_NAME: 0}}, "damaged"),
    ],
)
def test_invalid_card_error_names_cause(model, changes, message):
    edit_card(model, **changes)
    with pytest.raises(ModelError, match=message):
        load_model(model.path).read_arrays()


def test_pickled_arrays_are_rejected(tmp_path):
    pickled = io.BytesIO()
    np.savez(pickled, w=np.array([{}], dtype=object))
    with pytest.raises(ModelError, match="cannot read the arrays"):
        save_model(tmp_path, SOURCE_CARD, {ARRAYS_FILE_NAME: pickled.getvalue()}).read_arrays()


def test_invalid_graph_raises_model_error():
    with pytest.raises(ModelError, match="cannot open"):
        OnnxSession(b"not a graph")
