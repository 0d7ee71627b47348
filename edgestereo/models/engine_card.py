"""Engine files: a plain TensorRT plan, and a JSON card with its model, GPU and input sizes."""

import hashlib
from pathlib import Path
from typing import Literal

from edgestereo.errors import ModelError
from edgestereo.formats.arrays import Size
from edgestereo.formats.files import MAX_MODEL_MB, read_file, write_atomically
from edgestereo.formats.records import Record, parse_stored
from edgestereo.models.card import ModelCard

_MAX_CARD_MB = 1


class EngineTarget(Record):
    gpu: str
    compute_capability: str
    tensorrt: str

    def __str__(self) -> str:
        return (
            f"{self.gpu} (compute capability {self.compute_capability}), TensorRT {self.tensorrt}"
        )


class SizeRange(Record):
    smallest: Size
    usual: Size  # the size that an engine is tuned for
    largest: Size

    @classmethod
    def only(cls, size: Size) -> "SizeRange":
        return cls(smallest=size, usual=size, largest=size)

    def holds(self, size: Size) -> bool:
        bounds = zip(self.smallest, size, self.largest, strict=True)
        return all(low <= side <= high for low, side, high in bounds)

    def __str__(self) -> str:
        fixed = self.smallest == self.largest
        return str(self.usual) if fixed else f"{self.smallest} to {self.largest}"


class EngineCard(Record):
    format_version: Literal[1] = 1
    model: ModelCard
    target: EngineTarget
    sizes: SizeRange
    plan_sha256: str


def card_path(engine: Path) -> Path:
    return engine.with_name(engine.name + ".json")


def write_engine(
    path: Path, plan: bytes, model: ModelCard, target: EngineTarget, sizes: SizeRange
) -> None:
    digest = hashlib.sha256(plan).hexdigest()
    card = EngineCard(model=model, target=target, sizes=sizes, plan_sha256=digest)
    write_atomically({path: plan, card_path(path): card.model_dump_json(indent=1).encode()})


def read_engine(path: Path) -> tuple[bytes, EngineCard]:
    plan, card_file = read_file(path, MAX_MODEL_MB, ModelError), card_path(path)
    if not card_file.exists():
        raise ModelError(
            f"{path} has no {card_file.name} beside it. Copy both files that the export wrote."
        )
    card = parse_stored(EngineCard, read_file(card_file, _MAX_CARD_MB, ModelError), card_file)
    if hashlib.sha256(plan).hexdigest() != card.plan_sha256:
        raise ModelError(
            f"{path} is damaged, or is not the engine that {card_file.name} describes. "
            "Copy both files again, or export again."
        )
    return plan, card
