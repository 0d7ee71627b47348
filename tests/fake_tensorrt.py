"""TensorRT's interface on the simulated device, computing with ONNX Runtime.

Classes, methods and arguments have TensorRT's own names, which a slow test checks against the real
bindings. A plan is a pickle of the graph and its size range.
"""

import enum
import math
import pickle
import weakref
from types import ModuleType

import numpy as np
import onnx
from onnx import TensorProto

from edgestereo.export.graphs import element_types, plain_runner
from edgestereo.export.half import emulate_half


def make_tensorrt(device):
    trt = ModuleType("tensorrt")
    trt.__version__ = "10.3.0"

    def public(item):
        setattr(trt, item.__name__, item)
        return item

    _add_builder(trt, device, public)
    _add_runtime(trt, device, public)
    return trt


def _check_uint8(device, graph):
    """TensorRT 10.3 has uint8 only as an input that Casts read, or an output that one writes."""
    types, outputs = element_types(graph), {each.name for each in graph.graph.output}
    for node in graph.graph.node:
        reads = any(types.get(name) == TensorProto.UINT8 for name in node.input)
        writes = {name for name in node.output if types.get(name) == TensorProto.UINT8}
        device.require(node.op_type == "Cast" or not (reads or writes), f"uint8 in {node.op_type}")
        device.require(writes <= outputs, "uint8 inside the graph")


def _add_builder(trt, device, public):
    public(enum.IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1}))
    public(enum.Enum("BuilderFlag", ["TF32"]))
    public(enum.Enum("MemoryPoolType", ["WORKSPACE"]))

    @public
    class ILogger:
        Severity = enum.IntEnum("Severity", {"ERROR": 1})

        def log(self, severity, msg): ...

    @public
    class IProgressMonitor:
        def phase_start(self, phase_name, parent_phase, num_steps): ...
        def step_complete(self, phase_name, step): ...
        def phase_finish(self, phase_name): ...

    @public
    class INetworkDefinition:
        _graph = None

    @public
    class OnnxParser:
        num_errors = 0

        def __init__(self, network, logger):
            self._network = network

        def parse(self, model):
            _check_uint8(device, onnx.load_model_from_string(model))
            self._network._graph = model
            return True

        def get_error(self, index): ...

    @public
    class IOptimizationProfile:
        def __init__(self):
            self._ranges = {}

        def set_shape(self, input, min, opt, max):
            self._ranges[input] = min, max

    @public
    class ITimingCache:
        def __init__(self, content):
            self._content = content

        def serialize(self):
            return self._content + b"timed "

    @public
    class IBuilderConfig:
        progress_monitor = None
        _ranges = None

        def clear_flag(self, flag): ...

        def set_memory_pool_limit(self, pool, pool_size):
            device.workspace_bytes = pool_size

        def add_optimization_profile(self, profile):
            self._ranges = profile._ranges

        def create_timing_cache(self, serialized_timing_cache):
            device.timings_given = serialized_timing_cache
            return ITimingCache(serialized_timing_cache)

        def set_timing_cache(self, cache, ignore_mismatch):
            return True

    @public
    class Builder:
        def __init__(self, logger): ...

        def create_network(self, flags):
            device.require(flags == 2, "a network that is not strongly typed")
            return INetworkDefinition()

        def create_builder_config(self):
            return IBuilderConfig()

        def create_optimization_profile(self):
            return IOptimizationProfile()

        def build_serialized_network(self, network, config):
            device.require(network._graph, "build before parse")
            monitor = config.progress_monitor
            monitor.phase_start("Building", None, 2)
            going_on = all(monitor.step_complete("Building", step) for step in range(2))
            monitor.phase_finish("Building")
            inputs = onnx.load_model_from_string(network._graph).graph.input
            fixed = {e.name: [d.dim_value for d in e.type.tensor_type.shape.dim] for e in inputs}
            device.builds += "left" in fixed
            device.stage_builds += "left" not in fixed
            if device.unbuildable_input in fixed:
                return None
            ranges = config._ranges or {name: (shape, shape) for name, shape in fixed.items()}
            if not going_on or not all(all(low) for low, _ in ranges.values()):
                return None
            number = device.builds if "left" in fixed else None
            return pickle.dumps((network._graph, ranges, trt.__version__, number))


def _add_runtime(trt, device, public):
    data_type = public(enum.Enum("DataType", {"FLOAT": np.float32, "UINT8": np.uint8}))

    @public
    def nptype(trt_type):
        return trt_type.value

    @public
    class IProfiler:
        def report_layer_time(self, layer_name, ms): ...

    @public
    class Runtime:
        def __init__(self, logger):
            device.call("Runtime")
            self._logger = logger
            device.objects[next(device.handles)] = self

        def deserialize_cuda_engine(self, serialized_engine):
            device.call("deserialize_cuda_engine")
            graph, ranges, version, build = pickle.loads(serialized_engine)
            if version != trt.__version__ or device.plans_are_refused in (build, "all"):
                self._logger.log(trt.ILogger.Severity.ERROR, "Serialization assertion failed")
                return None
            return ICudaEngine(self, onnx.load_model_from_string(graph), ranges)

    @public
    class ICudaEngine:
        num_io_tensors = 0

        def __init__(self, runtime, graph, ranges):
            self._runtime, self._ranges = weakref.ref(runtime), ranges
            self._run = plain_runner(emulate_half(graph))
            values = [*graph.graph.input, *graph.graph.output]
            self._types = {each.name: each.type.tensor_type for each in values}
            self._names = list(self._types)
            self.num_io_tensors = len(self._names)
            device.objects[next(device.handles)] = self

        def get_tensor_name(self, index):
            return self._names[index]

        def get_tensor_dtype(self, name):
            kinds = {TensorProto.UINT8: data_type.UINT8, TensorProto.FLOAT: data_type.FLOAT}
            return kinds[self._types[name].elem_type]

        def create_execution_context(self):
            device.call("create_execution_context")
            return IExecutionContext(self)

    @public
    class IExecutionContext:
        profiler = None

        def __init__(self, engine):
            self._engine, self._shapes, self._addresses = weakref.ref(engine), {}, {}
            self._has_run = False
            device.objects[next(device.handles)] = self

        def set_input_shape(self, name, shape):
            low, high = self._engine()._ranges[name]
            self._shapes[name] = tuple(shape)
            return all(a <= side <= b for a, side, b in zip(low, shape, high, strict=True))

        def get_tensor_shape(self, name):
            if all(fixed := [side.dim_value for side in self._engine()._types[name].shape.dim]):
                return tuple(fixed)
            device.require(len(self._shapes) == 2, "a shape was read before the inputs' were set")
            return self._shapes.get(name, self._shapes["left"][:3])

        def set_tensor_address(self, name, memory):
            device.require(name in self._engine()._names, "an address for no tensor")
            self._addresses[name] = memory
            return True

        def execute_async_v3(self, stream_handle):
            device.call("execute_async_v3")
            engine = self._engine()
            device.require(engine and engine._runtime(), "the engine or its runtime is gone")
            device.require(set(self._addresses) == set(engine._names), "a tensor has no address")
            capturing = stream_handle in device.captures
            device.require(self._has_run or not capturing, "capture before a first run")
            self._has_run = True
            layouts = {
                name: (pointer, self.get_tensor_shape(name), nptype(engine.get_tensor_dtype(name)))
                for name, pointer in self._addresses.items()
            }
            _views(layouts)
            if self.profiler:
                self.profiler.report_layer_time("/network/features/output/Conv", 0.25)
            run, inputs = engine._run, list(engine._ranges)
            device.enqueue(stream_handle, lambda: _compute(run, inputs, _views(layouts)))
            return not (capturing and device.capture_fails)

    def _views(layouts):
        return {
            name: device.block(at, math.prod(shape) * np.dtype(kind).itemsize)
            .view(kind)
            .reshape(shape)
            for name, (at, shape, kind) in layouts.items()
        }

    def _compute(run, inputs, views):
        for name, values in run({name: views[name] for name in inputs}).items():
            is_networks = name == "disparity" and "left" in inputs
            views[name][...] = values + (device.output_error_px if is_networks else 0)
