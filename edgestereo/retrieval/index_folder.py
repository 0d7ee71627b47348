"""Creating and opening an index's folder: its card, its copy of the model, and its table."""

import os
from functools import partial
from pathlib import Path
from typing import Literal

from filelock import FileLock

from edgestereo.errors import InputError, ModelError
from edgestereo.export.conversion import load_graph
from edgestereo.formats.files import check_writable, read_text, write_atomically
from edgestereo.formats.pairs import list_folder
from edgestereo.formats.records import Record, parse_stored
from edgestereo.models.base import EngineModel, Model
from edgestereo.models.card import ModelCard
from edgestereo.models.loading import load_model
from edgestereo.models.onnx_file import encode_onnx
from edgestereo.network.descriptor_spec import PRETRAINED
from edgestereo.retrieval.store import LOCK_NAME, Store

ModelSource = str | os.PathLike[str]
DEFAULT_MODEL = "resnet18-3d-d"
_CARD_NAME, _MODEL_NAME = "index.json", "model.onnx"


class _IndexCard(Record):
    format_version: Literal[1, 2] = 2
    model: ModelCard


def _encode_card(model: ModelCard) -> bytes:
    return _IndexCard(model=model).model_dump_json(indent=1).encode()


def open_folder(
    folder: Path, source: ModelSource | None, create: bool
) -> tuple[ModelCard, Model, Store]:
    """Return an index's card, the model to run (its own, or `source`), and its table."""
    card_path, model_path, model = folder / _CARD_NAME, folder / _MODEL_NAME, None
    if not card_path.exists():
        if not create:
            raise InputError(f"{folder} is not an index. Make one: `edgestereo retrieve index`.")
        model = _create(folder, source or DEFAULT_MODEL)
    card = parse_stored(_IndexCard, read_text(card_path, 1), card_path, InputError).model
    # A later release may give this name other weights, so it stands for the index's own copy.
    if source == card.name and source in PRETRAINED and model_path.exists():
        source = None
    model = model or load_model(source or model_path)
    spec = model.descriptor_spec
    if (model.card.source_sha256, model.card.size) != (card.source_sha256, card.size):
        raise ModelError(
            f"{folder} holds descriptors of {card.name}, and those of {model.path} cannot "
            "be compared with them. Leave the model out, or make another index."
        )
    # The new version makes release 0.1.0 refuse the upgraded table, which it would misread.
    upgrade_card = partial(write_atomically, {card_path: _encode_card(card)})
    return card, model, Store(folder, spec.parts, spec.part_length, before_upgrade=upgrade_card)


def _create(folder: Path, source: ModelSource) -> Model:
    check_writable(folder / _CARD_NAME)
    names = {each.name for each in list_folder(folder)} if folder.exists() else set()
    # With a lock file, these were left by a run that was killed. Without, they are the user's.
    if (folder / LOCK_NAME).exists():
        names -= {_MODEL_NAME, "pairs.lance", "__manifest"}
    if names:
        raise InputError(f"{folder} holds other files. Give a new folder for the index.")
    model, files = load_model(source), {}
    spec = model.descriptor_spec
    if not isinstance(model, EngineModel):
        files[folder / _MODEL_NAME] = encode_onnx(load_graph(model), model.card)
    files[folder / _CARD_NAME] = _encode_card(model.card)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / LOCK_NAME):
        if not (folder / _CARD_NAME).exists():
            Store(folder, spec.parts, spec.part_length, create=True)
            write_atomically(files)
    return model
