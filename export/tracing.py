"""Tracing a PyTorch network into an ONNX graph, and running it as that graph's reference."""

import io
import warnings

import onnx
import torch

from edgestereo.export.graphs import Arrays, Runner, simplify_graph
from edgestereo.formats.arrays import Size
from edgestereo.models.signature import OPSET, Signature
from edgestereo.network.descriptor_extractor import DescriptorExtractor
from edgestereo.network.model import StereoNetwork

# Neither side is a multiple of 32, so the trace cannot take padding for a no-op.
_TRACED_SIZE = Size(100, 70)


def module_runner(network: StereoNetwork | DescriptorExtractor) -> Runner:
    """Return a function that runs a network in evaluation mode on NumPy arrays, by name."""

    def run(inputs: Arrays) -> Arrays:
        with torch.inference_mode():
            outputs = network.eval()(**{name: torch.tensor(x) for name, x in inputs.items()})
        return {name: x.numpy() for name, x in zip(network.output_names, outputs, strict=True)}

    return run


def trace_graph(
    network: torch.nn.Module, signature: Signature, size: Size | None = None, simplify: bool = True
) -> onnx.ModelProto:
    """Return the network's FP32 graph for one input size, or for any size if `size` is None."""
    tensors, content = {**signature.inputs, **signature.outputs}, io.BytesIO()
    examples = tuple(
        torch.zeros(each.shape_at(size or _TRACED_SIZE), dtype=getattr(torch, each.dtype))
        for each in signature.inputs.values()
    )
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        # The TorchScript exporter writes opset 17 natively; torch.export starts at 18.
        torch.onnx.export(
            network,
            examples,
            content,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=list(signature.inputs),
            output_names=list(signature.outputs),
            dynamic_axes=None if size else {name: each.size_axes for name, each in tensors.items()},
        )
    graph = onnx.load_model_from_string(content.getvalue())
    graph = simplify_graph(graph) if simplify else graph
    # Shape inference cannot tell that padding and then cropping keeps the size.
    for output in graph.graph.output:
        spec, kind = tensors[output.name], output.type.tensor_type.elem_type
        shape = spec.shape_at(size) if size else spec.shape
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, kind, shape))
    return graph
