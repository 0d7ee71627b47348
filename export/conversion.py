"""The precisions and sizes at which a model can run. `rewriting` makes the graphs for them."""

from dataclasses import dataclass
from pathlib import Path

from edgestereo.errors import ModelError
from edgestereo.formats.arrays import Size
from edgestereo.models.base import EngineModel, Model
from edgestereo.models.card import GraphPrecision
from edgestereo.network.padding import check_network_size


@dataclass(frozen=True)
class ExportOptions:
    precision: GraphPrecision | None = None  # None keeps the model's own
    size: Size | None = None
    calibration_pairs: Path | None = None
    tolerance_px: float | None = None


def check_precision(model: Model, precision: str) -> None:
    convertible = model.card.precision == "fp32" and not isinstance(model, EngineModel)
    if not convertible and precision != model.card.precision:
        raise ModelError(
            f"{model.path} is already {model.card.precision}. For {precision}, "
            "give the FP32 model or the checkpoint."
        )


def check_size_fits(model: Model, size: Size) -> None:
    check_network_size(size)
    if (sizes := model.sizes) and not sizes.holds(size):
        raise ModelError(f"{model.path} runs at {sizes}, not {size}. Export it for that size.")
    model.check_memory(size)


def graph_at(model: Model, precision: GraphPrecision) -> bytes:
    """The serialised graph that a back end loads. A conversion is made once, and cached."""
    if precision == model.card.precision:
        return bytes(model.graph().SerializeToString())
    from edgestereo.export.rewriting import cached_conversion

    return cached_conversion(model, precision)
