"""INT8 as symmetric QuantizeLinear and DequantizeLinear nodes, the form that TensorRT takes."""

import io
import logging
from collections.abc import Iterable
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from edgestereo.export.dataflow import feature_nodes
from edgestereo.export.graphs import Arrays
from edgestereo.export.onnx_runtime import import_onnxruntime
from edgestereo.telemetry import import_without_telemetry

# Narrower layers cost little, and are depthwise or work on the pixels or the disparity itself.
_MIN_CHANNELS = 8
_CLIP_PERCENTILE = 99.99


def quantisable_convolutions(graph: onnx.ModelProto) -> list[str]:
    shapes = {each.name: each.dims for each in graph.graph.initializer}
    # 1x1 layers are bound by memory: quantising them too doubled the error, and saved no time.
    return [
        node.name
        for node in feature_nodes(graph)
        if node.op_type == "Conv"
        and min(shapes[node.input[1]][:2]) >= _MIN_CHANNELS
        and shapes[node.input[1]][2] > 1
    ]


def to_int8(graph: onnx.ModelProto, samples: Iterable[Arrays]) -> onnx.ModelProto:
    """Return a copy whose wide spatial convolutions read INT8 inputs and weights, the rest FP32."""
    import_onnxruntime()  # it refuses where the import could crash
    quantization, batches = import_without_telemetry("onnxruntime.quantization"), iter(samples)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc,name-defined]
        def get_next(self) -> Arrays | None:
            return next(batches, None)

    # An ImageNet ResNet has rare, huge activations, which would take up most of the range.
    is_descriptor = graph.graph.output[0].name == "descriptor"
    methods = quantization.CalibrationMethod
    method = methods.Percentile if is_descriptor else methods.MinMax
    with redirect_stdout(io.StringIO()), TemporaryDirectory() as folder, ExitStack() as cleanup:
        # The quantiser logs advice to the root logger, and would install a handler there.
        logging.root.addHandler(handler := logging.NullHandler())
        cleanup.callback(logging.root.removeHandler, handler)
        source, target = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        onnx.save(graph, source)
        quantization.quantize_static(
            source,
            target,
            Reader(),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=["Conv"],
            nodes_to_quantize=quantisable_convolutions(graph),
            per_channel=True,
            activation_type=quantization.QuantType.QInt8,
            weight_type=quantization.QuantType.QInt8,
            calibrate_method=method,
            calibration_providers=["CPUExecutionProvider"],
            extra_options={
                "ActivationSymmetric": True,
                "WeightSymmetric": True,
                "CalibPercentile": _CLIP_PERCENTILE,
                "QuantizeBias": False,
                "AddQDQPairToWeight": True,
                "OpTypesToExcludeOutputQuantization": ["Conv"],
            },
        )
        quantised = onnx.load(target)
    del quantised.graph.value_info[:]
    return quantised
