"""A model's graph at a precision, and the checks of what a model allows.

Every command imports this, so `rewriting` and its libraries are imported only when needed.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edgestereo.errors import ModelError
from edgestereo.formats.arrays import Size
from edgestereo.models.base import EngineModel, Model
from edgestereo.models.card import GraphPrecision
from edgestereo.network.padding import check_network_size

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class ExportOptions:
    """The flags of `edgestereo export`. None keeps the model's own value, or the default."""

    precision: GraphPrecision | None = None
    size: Size | None = None
    calibration_pairs: Path | None = None
    tolerance_px: float | None = None
    min_size: Size | None = None  # this and the rest are for engines only
    max_size: Size | None = None
    workspace_mb: int | None = None
    for_gpu: bool = False  # no flag: what an INT8 graph does not quantise becomes FP16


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


def load_graph(model: Model, precision: GraphPrecision | None = None) -> "onnx.ModelProto":
    """Return the model's graph, which may be shared. A trace or a conversion is cached."""
    precision = precision or model.card.precision
    if precision == model.card.precision and (graph := model.stored_graph()) is not None:
        return graph
    from edgestereo.export.rewriting import cached_graph

    return cached_graph(model, precision)
