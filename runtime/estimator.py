"""Depth from stereo pairs."""

import os
import weakref
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from edgestereo.errors import CalibrationError, InputError
from edgestereo.export.conversion import check_size_fits
from edgestereo.export.engine import BuildProgress
from edgestereo.formats.arrays import Array, Size, check_size, parse_size
from edgestereo.formats.pixels import check_bit_depth
from edgestereo.geometry.alignment import find_misalignment
from edgestereo.geometry.rig import Rig
from edgestereo.models.base import Model
from edgestereo.models.bundled import DEFAULT_MODEL
from edgestereo.models.card import ModelCard
from edgestereo.models.loading import load_model
from edgestereo.runtime.device_arrays import device_view, shared_stream
from edgestereo.runtime.preprocess import Prepared, Preparer, positive
from edgestereo.runtime.result import DepthResult, DeviceResult
from edgestereo.runtime.session import Session

if TYPE_CHECKING:
    from edgestereo.runtime.live.sources import SourceName
    from edgestereo.runtime.live.stream import DepthStream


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
        min_depth_m: The nearest depth to measure, in place of that. It needs a rig.
        iters: GRU iterations. Another count needs the native back end or the `train` extra.
        bit_depth: The bits in use in uint16 views. By default, each pair's brightest pixel tells.
        level_rows: Measure and remove a vertical offset of up to 4 px, in each pair.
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
        level_rows: bool = False,
        compiled: bool = False,
        progress: BuildProgress | None = None,
    ) -> None:
        if not isinstance(rig, Rig | None):
            raise CalibrationError(f"The rig is {rig!r}. Give load_rig(path), or a Rig.")
        self._rig, self._bit_depth = rig, check_bit_depth(bit_depth)
        self._model = model if isinstance(model, Model) else load_model(model, iters)
        self._model.require_task("depth")
        self._preparer = Preparer(
            self._model,
            None if size is None else parse_size(size),
            positive(max_disparity, "largest disparity"),
            positive(min_depth_m, "nearest depth"),
            level_rows,
        )
        if self._preparer.size:
            check_size_fits(self._model, self._preparer.size)
        self.session = Session(
            self._model, backend, precision, compiled=compiled, progress=progress
        )
        self._streams: weakref.WeakSet[DepthStream] = weakref.WeakSet()

    @property
    def card(self) -> ModelCard:
        return self._model.card

    @property
    def backend(self) -> str:
        return self.session.backend.name

    @property
    def precision(self) -> str:
        return self.session.precision

    def estimate(self, left: Array, right: Array, *, rectified: bool = False) -> DepthResult:
        """Views are RGB, RGBA or grey, uint8 or uint16, and of any one size.

        `rectified=True` skips the rectification that a raw rig would call for.
        """
        return self._infer(self._prepare(left, right, None, None, rectified=rectified))

    def check_alignment(self, left: Array, right: Array, *, rectified: bool = False) -> str | None:
        """A warning, if the views look swapped or misaligned as the network would get them."""
        return find_misalignment(*self._prepare(left, right, None, None, rectified=rectified).views)

    def stream(
        self,
        source: "SourceName",
        right_source: "SourceName | None" = None,
        *,
        rectified: bool = False,
        layout: str = "side-by-side",
        swap: bool = False,
        capture_size: str | tuple[int, int] | None = None,
        fps: float | None = None,
        pixel_format: str | None = None,
        max_skew_ms: float | None = None,
    ) -> "DepthStream":
        """Depth from a camera, a URL, ROS topics, a video or a pair folder, as an iterator.

        Sources and options are those of `edgestereo live`.
        """
        from edgestereo.runtime.live.sources import open_source, source_options
        from edgestereo.runtime.live.stream import DepthStream

        options = source_options(
            layout=layout,
            swap=swap,
            capture_size=capture_size,
            fps=fps,
            pixel_format=pixel_format,
            max_skew_ms=max_skew_ms,
        )
        opened = open_source(source, right_source, options, needs_rig=self._rig is None)
        prepare = partial(self._prepare, rectified=rectified)
        stream = DepthStream(opened, prepare, self._infer, swap=swap)
        self._streams.add(stream)
        return stream

    def _prepare(
        self, left: Array, right: Array, rig: Rig | None, bit_depth: int | None, *, rectified: bool
    ) -> Prepared:
        """`rig` and `bit_depth` are a source's, and yield to the user's."""
        rig = self._rig or rig
        if rig is None and self._preparer.min_depth_m:
            raise CalibrationError("A nearest depth needs a rig. Give one, or a largest disparity.")
        rig = rig.for_rectified_input() if rig and rectified else rig
        return self._preparer.prepare(left, right, rig, self._bit_depth or bit_depth)

    def _infer(self, prepared: Prepared) -> DepthResult:
        letterbox = prepared.letterbox
        with self.session.borrow_outputs(prepared.inputs) as outputs:
            disparity_px = letterbox.disparity_px(outputs["disparity"])
            confidence = letterbox.confidence(outputs["confidence"]) if len(outputs) > 1 else None
            too_near = letterbox.too_near(outputs.get("too_near"))
        if confidence is not None and prepared.seen is not None:
            confidence *= prepared.seen
            too_near &= prepared.seen
        range_px = self._model.card.max_disparity_px
        limit_px = range_px and range_px * letterbox.frame_px_per_network_px
        return DepthResult(
            disparity_px, confidence, too_near, prepared.left, prepared.rig, limit_px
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
        if self._preparer.level_rows:
            raise InputError("Views on the device are not levelled. Leave level_rows out.")
        check_size_fits(self._model, check_size(frame, "The left view"))
        letterbox = self._preparer.letterbox(frame, self._rig and self._rig.for_frame(frame))
        if letterbox.resized != frame:
            raise InputError(
                f"Views on the device are not resized. Shrink them from {frame} to "
                f"{letterbox.resized}, or give size={tuple(frame)} and accept a shorter range."
            )
        handle = shared_stream(stream, list(views.values()))
        outputs = self.session.run_on_device(views, handle)
        maps = {name: replace(each, shape=each.shape[1:]) for name, each in outputs.items()}
        return DeviceResult(maps["disparity"], maps.get("confidence"), maps.get("too_near"))

    def close(self) -> None:
        for stream in list(self._streams):
            stream.close()
        self.session.close()

    def __enter__(self) -> "DepthEstimator":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
