"""From a PyTorch network to a simplified ONNX graph."""

import copy
import io
import warnings

import onnx
import torch
from torch import Tensor, nn

from edgestereo.export.graphs import simplify
from edgestereo.formats.arrays import Array, Size
from edgestereo.models.signature import OPSET, SIZE_AXES, STEREO_INPUTS
from edgestereo.network.descriptor_extractor import DescriptorExtractor
from edgestereo.network.model import StereoNetwork

# Neither side is a multiple of 32, so the trace cannot take padding for a no-op.
_TRACED_SHAPE = (1, 70, 100, 3)


class Runnable(nn.Module):
    """A network that takes the two views alone."""

    def __init__(self, network: StereoNetwork | DescriptorExtractor) -> None:
        super().__init__()
        self.network, self.output_names = network, list(network.output_names)
        self.eval()

    def forward(self, left: Tensor, right: Tensor) -> tuple[Tensor, ...]:
        outputs: tuple[Tensor, ...] = self.network(left, right)
        return outputs

    def copy_to(self, device: str) -> "Runnable":
        """For inference there: channels last, with the original left on the CPU for export."""
        moved: Runnable = copy.deepcopy(self).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return moved

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        with torch.inference_mode():
            maps = self(*(torch.tensor(inputs[name]) for name in STEREO_INPUTS))
        return {name: each.numpy() for name, each in zip(self.output_names, maps, strict=True)}


def trace_graph(
    module: Runnable, size: Size | None = None, *, simplified: bool = True
) -> onnx.ModelProto:
    views = tuple(
        torch.zeros(
            STEREO_INPUTS["left"].shape_at(size) if size else _TRACED_SHAPE, dtype=torch.uint8
        )
        for _ in STEREO_INPUTS
    )
    content = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        # The TorchScript exporter writes opset 17 natively; torch.export starts at 18.
        torch.onnx.export(
            module,
            views,
            content,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=list(STEREO_INPUTS),
            output_names=module.output_names,
            dynamic_axes=None
            if size
            else dict.fromkeys([*STEREO_INPUTS, *module.output_names], SIZE_AXES),
        )
    graph = onnx.load_model_from_string(content.getvalue())
    graph = simplify(graph) if simplified else graph
    for output in [] if size else graph.graph.output:
        batch, *sides = output.type.tensor_type.shape.dim
        batch.dim_value = 1
        for side, name in zip(sides, SIZE_AXES.values(), strict=True):
            side.dim_param = name
    return graph
