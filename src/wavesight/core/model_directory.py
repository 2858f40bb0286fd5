"""Models are data: a directory with a versioned JSON card, ONNX graphs and NumPy arrays, never pickles."""

import io
import json
import os
import tempfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, get_origin

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wavesight.core.errors import InputError, ModelError
from wavesight.core.npz import read_npz
from wavesight.core.text import FilePath

FORMAT = "wavesight-model"
FORMAT_VERSION = 1
CARD_FILE_NAME = "card.json"
GRAPH_FILE_NAME = "model.onnx"
ARRAYS_FILE_NAME = "arrays.npz"
BUNDLED_MODELS_DIRECTORY = Path(__file__).resolve().parents[1] / "models"
MAX_CARD_BYTES = 2**24
MAX_FILE_BYTES = 2**31  # Also the maximum size of one ONNX file.
_REMEDY = "choose another directory, or replace it with --force (force=True)"


@dataclass(frozen=True)
class ModelCard:
    """A model's metadata, as JSON values.

    Parameters
    ----------
    task
        ``source``, ``intrusion``, ``activity`` or ``position``.
    arch
        The method or network, such as ``svm`` or ``resnet1d``.
    labels
        Class names in output order, for each output.
    input
        Input specification: shapes, rates, feature names.
    training
        The data that it was fitted to, and how.
    simulated
        True when it was fitted to simulated data alone.
    accuracy
        Measured scores, by split.
    settings
        Other task-specific values that inference or retraining needs.
    """

    task: str
    arch: str = ""
    labels: dict[str, list[str]] = field(default_factory=dict)
    input: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    simulated: bool = False
    accuracy: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelDirectory:
    """A card and its files, which are read on demand and checked against the card's CRC-32s."""

    path: Path
    card: ModelCard
    files: dict[str, int]

    def read(self, name: str = GRAPH_FILE_NAME) -> bytes:
        """Return the content of one of the model's files."""
        file = self.path / name
        if name not in self.files or not file.is_file():
            raise ModelError(f"the model {self.path} has no {name}; copy the whole directory or retrain it")
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ModelError(f"{file} exceeds the limit of {MAX_FILE_BYTES} bytes; use a smaller model")
        content = file.read_bytes()
        if zlib.crc32(content) != self.files[name]:
            raise ModelError(
                f"{file} is damaged or from another model; copy the whole directory or train it again"
            )
        return content

    def read_arrays(self, name: str = ARRAYS_FILE_NAME) -> dict[str, NDArray[Any]]:
        """Return the arrays in one of the model's ``.npz`` files."""
        try:
            return read_npz(io.BytesIO(self.read(name)), max_bytes=MAX_FILE_BYTES)
        except InputError as error:
            raise ModelError(f"cannot read the arrays in {self.path / name}: {error}") from error


def pack_arrays(arrays: Mapping[str, ArrayLike]) -> bytes:
    """Serialize arrays as an ``.npz`` file, for `ModelDirectory.read_arrays`."""
    buffer = io.BytesIO()
    named_arrays: dict[str, Any] = dict(arrays)
    np.savez_compressed(buffer, allow_pickle=False, **named_arrays)
    return buffer.getvalue()


def load_model(path: FilePath, *tasks: str) -> ModelDirectory:
    """Open a model directory and validate its card.

    Parameters
    ----------
    path
        The directory, or its ``card.json`` or ``model.onnx``.
    *tasks
        If given, the model's task must be one of these.

    Returns
    -------
    ModelDirectory
        Its `card` holds the metadata; the other files are read on demand.
    """
    directory = Path(path)
    if directory.is_file() and directory.name in (CARD_FILE_NAME, GRAPH_FILE_NAME):
        directory = directory.parent
    file = directory / CARD_FILE_NAME
    if not file.is_file():
        raise ModelError(
            f"{directory} is not a model directory (no {CARD_FILE_NAME}); create one with `wavesight train`"
        )
    try:
        card, files = _parse_card(file)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ModelError(f"{file} is not a valid model card ({error}); train the model again") from error
    if tasks and card.task not in tasks:
        raise ModelError(f"{directory} holds a model for {card.task}; give one for {' or '.join(tasks)}")
    return ModelDirectory(directory, card, files)


def check_output_directory(path: FilePath, task: str, *, force: bool = False) -> dict[str, int]:
    """Check that a model for `task` can be saved at `path`; return the files of the model it would replace.

    With `force`, a model for another task and files that belong to no model may be replaced too.
    """
    directory = Path(path)
    ancestor = next(ancestor for ancestor in (directory, *directory.absolute().parents) if ancestor.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise ModelError(f"{ancestor} is not a writable directory; choose another output directory")
    if not (directory / CARD_FILE_NAME).exists():
        _reject_existing_files(directory, () if force else (GRAPH_FILE_NAME, ARRAYS_FILE_NAME))
        return {}
    try:
        return load_model(directory, task).files
    except ModelError as error:
        if force:
            return {}
        raise ModelError(f"{directory} holds something other than a {task} model; {_REMEDY}") from error


def save_model(
    path: FilePath, card: ModelCard, files: Mapping[str, bytes], *, force: bool = False
) -> ModelDirectory:
    """Write a model, replacing a previous one for the same task and, without `force`, no other file.

    Files are written to a temporary directory and then renamed, so a full disk preserves the previous model.
    """
    directory = Path(path)
    previous_files = check_output_directory(directory, card.task, force=force)
    _reject_existing_files(directory, () if force else files.keys() - previous_files.keys())
    checksums = {name: zlib.crc32(content) for name, content in files.items()}
    document = {"format": FORMAT, "format_version": FORMAT_VERSION, **asdict(card), "files": checksums}
    text = json.dumps(document, indent=1, allow_nan=False, default=lambda number: number.tolist()) + "\n"
    contents = {**files, CARD_FILE_NAME: text.encode()}
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=directory) as staging_directory:
        for name, content in contents.items():
            with Path(staging_directory, name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for name in contents:
            Path(staging_directory, name).replace(directory / name)
    for name in previous_files.keys() - contents.keys():
        (directory / name).unlink(missing_ok=True)
    return load_model(directory)


def _reject_existing_files(directory: Path, names: Iterable[str]) -> None:
    for name in sorted(names):
        if (directory / name).exists():
            raise ModelError(f"{directory / name} is not card_field of a wavesight model; {_REMEDY}")


def _parse_card(file: Path) -> tuple[ModelCard, dict[str, int]]:
    if file.stat().st_size > MAX_CARD_BYTES:
        raise ValueError(f"it is over {MAX_CARD_BYTES} bytes")
    document = json.loads(file.read_bytes())
    if document.get("format") != FORMAT:
        raise ValueError(f"its format is not {FORMAT}")
    if document["format_version"] > FORMAT_VERSION:
        raise ModelError(
            f"{file} has format version {document['format_version']}; upgrade wavesight to read it"
        )
    for card_field in fields(ModelCard):
        expected_type: Any = get_origin(card_field.type) or card_field.type
        if not isinstance(document[card_field.name], expected_type):
            raise TypeError(f"{card_field.name} must be a {expected_type.__name__}")
    if any(Path(name).name != name or name in ("", "..") for name in document["files"]):
        raise ValueError("it names a file outside its directory")
    return ModelCard(
        **{card_field.name: document[card_field.name] for card_field in fields(ModelCard)}
    ), dict(document["files"])
