"""Depth from stereo pairs."""

import math
import os
import threading
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from edgestereo.errors import CalibrationError, InputError, ModelError
from edgestereo.export.conversion import check_size_fits
from edgestereo.export.engine import BuildProgress
from edgestereo.export.models import Model, open_model
from edgestereo.formats.arrays import Array, Size, check_size, parse_size, size_of
from edgestereo.formats.card import ModelCard
from edgestereo.formats.pixels import check_bit_depth, to_rgb_pair
from edgestereo.geometry.rig import Rig
from edgestereo.network.memory import check_memory
from edgestereo.runtime.backends.base import Backend, Job
from edgestereo.runtime.backends.choice import choose_backend
from edgestereo.runtime.device_arrays import device_view, shared_stream
from edgestereo.runtime.framing import Framing, plan_framing
from edgestereo.runtime.result import DepthResult, DeviceResult
from edgestereo.weights import DEFAULT_MODEL


class DepthEstimator:
    """Turns stereo pairs into disparity, confidence and, with a rig, depth.

    Args:
        model: `zero`, `zero-rt`, or the path of an ONNX file, an engine or a checkpoint.
        rig: The calibration, from `load_rig` or `Rig(...)`.
        backend: `auto`, or a name from `edgestereo doctor`.
        precision: `fp32`, `fp16`, `bf16` or `int8`. Each back end has its own default.
        size: `"WIDTHxHEIGHT"` or `(width, height)` at which the network runs. Larger frames are
            shrunk to fit and smaller ones padded. By default, frames are shrunk to 1280 px wide.
        max_disparity: The largest disparity to measure, in the frame's pixels.
        min_depth_m: The same wish, as the nearest depth. It needs a rig.
        iters: GRU iterations. Changing a bundled model's needs the `train` extra.
        bit_depth: The bits in use in uint16 views. By default, each pair's brightest pixel tells.
        compiled: Run `torch.compile` first, on a PyTorch back end.
        progress: Called with (phase, steps done, steps in all) while an engine is built.

    The first pair of a size loads the network for that size. Any thread may call; calls queue.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Model = DEFAULT_MODEL,
        *,
        rig: Rig | None = None,
        backend: str = "auto",
        precision: str | None = None,
        size: str | tuple[int, int] | None = None,
        max_disparity: float | None = None,
        min_depth_m: float | None = None,
        iters: int | None = None,
        bit_depth: int | None = None,
        compiled: bool = False,
        progress: BuildProgress | None = None,
    ) -> None:
        if not isinstance(rig, Rig | None):
            raise CalibrationError(f"The rig is {rig!r}. Give load_rig(path), or a Rig.")
        if min_depth_m is not None and rig is None:
            raise CalibrationError("A nearest depth needs a rig. Give one, or a largest disparity.")
        self._rig, self._bit_depth = rig, check_bit_depth(bit_depth)
        self._max_disparity_px = _positive(max_disparity, "largest disparity")
        self._min_depth_m = _positive(min_depth_m, "nearest depth")
        self._model = model if isinstance(model, Model) else open_model(model, iters)
        self._size = None if size is None else parse_size(size)
        if self._size:
            check_size_fits(self._model, self._size)
        self._choice = choose_backend(self._model, backend, precision)
        if compiled and not self.backend.startswith("torch"):
            raise InputError("Only PyTorch compiles. Choose the torch or torch-cuda back end.")
        self._compiled, self._progress = compiled, progress
        self._loaded: tuple[Size, Backend] | None = None
        self._lock, self._closed = threading.Lock(), False

    @property
    def card(self) -> ModelCard:
        return self._model.card

    @property
    def backend(self) -> str:
        return self._choice.kind.name

    @property
    def precision(self) -> str:
        return self._choice.precision

    def estimate(self, left: Array, right: Array, *, rectified: bool = False) -> DepthResult:
        """Views are RGB, RGBA or grey, uint8 or uint16, and of any one size.

        `rectified=True` skips the rectification that a raw rig would call for.
        """
        views = to_rgb_pair(left, right, self._bit_depth)
        frame = size_of(views[0])
        rig = self._rig and self._rig.for_frame(frame)
        framing = self._framing(frame, rig)
        inputs = {"left": framing.to_network(views[0]), "right": framing.to_network(views[1])}
        with self._lock:
            outputs = self._backend_for(framing.canvas).run(inputs)
            if not all(np.isfinite(each).all() for each in outputs.values()):
                raise ModelError(
                    f"{self._model.name} gave values that are not finite in {self.precision}. "
                    "Use fp32, or export the model again."
                )
            disparity_px = framing.disparity_px(outputs["disparity"])
            confidence = framing.confidence(outputs["confidence"]) if len(outputs) > 1 else None
        range_px = self._model.card.max_disparity_px
        return DepthResult(
            disparity_px,
            confidence,
            # A camera may write its next frame into the same buffer.
            views[0].copy() if np.may_share_memory(views[0], left) else views[0],
            rig,
            range_px and range_px * framing.frame_px_per_network_px,
        )

    def estimate_on_device(self, left: Any, right: Any, stream: Any = None) -> DeviceResult:
        """Queue an estimate for rectified views that are on the GPU, with no copy to the host.

        Views are contiguous (H, W, 3) uint8 RGB with `__cuda_array_interface__`, and are not
        resized. `stream` is a handle, or a stream of pycuda, CuPy or PyTorch. Keep the views
        unchanged, and leave the result unread, until the stream has done the work.
        """
        views = {"left": device_view(left, "left"), "right": device_view(right, "right")}
        frame, other = (Size(view.shape[2], view.shape[1]) for view in views.values())
        if frame != other:
            raise InputError(f"The views are {frame} and {other}. Give two of one size.")
        check_size_fits(self._model, check_size(frame, "The left view"))
        framing = self._framing(frame, self._rig and self._rig.for_frame(frame))
        if framing.inner != frame:
            raise InputError(
                f"Views on the device are not resized. Shrink them from {frame} to "
                f"{framing.inner}, or give size={tuple(frame)} and accept a shorter range."
            )
        handle = shared_stream(stream, list(views.values()))
        with self._lock:
            outputs = self._backend_for(frame).run_on_device(views, handle)
        maps = {name: replace(each, shape=each.shape[1:]) for name, each in outputs.items()}
        return DeviceResult(maps["disparity"], maps.get("confidence"))

    def _framing(self, frame: Size, rig: Rig | None) -> Framing:
        wanted_px = self._max_disparity_px or 0.0
        if rig and self._min_depth_m:
            wanted_px = max(wanted_px, rig.disparity_px_at(self._min_depth_m))
        range_px = self._model.card.max_disparity_px
        max_scale = range_px / min(wanted_px, frame.width) if range_px and wanted_px else 1.0
        return plan_framing(frame, size=self._size, sizes=self._model.sizes, max_scale=max_scale)

    def _backend_for(self, size: Size) -> Backend:
        if self._closed:
            raise InputError("This estimator is closed. Make a new one.")
        if self._loaded is None or self._loaded[0] != size:
            check_memory(self._model.spec, size, self._model.name)
            self._unload()
            job = Job(self._model, size, self._choice.precision, self._compiled, self._progress)
            self._loaded = size, self._choice.kind(job)
        return self._loaded[1]

    def _unload(self) -> None:
        loaded, self._loaded = self._loaded, None
        if loaded:
            loaded[1].close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._unload()

    def __enter__(self) -> "DepthEstimator":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _positive(value: object, name: str) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"The {name} is {value!r}. Give a positive number.")
    return float(value)
