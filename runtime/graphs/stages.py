"""The four small graphs that run around a network on a GPU.

They are apart from the network, so that its engine serves every rig and frame, and so that the
views can be checked, and their drift undone, before it runs.
"""

from collections.abc import Collection

import onnx

from edgestereo.formats.arrays import Size
from edgestereo.geometry.vertical_alignment import SUBPIXEL_STEPS
from edgestereo.models.signature import Shape
from edgestereo.runtime.camera_faults import SAMPLE_STEP
from edgestereo.runtime.graphs import resampling, steps
from edgestereo.runtime.graphs.builder import GraphBuilder, total
from edgestereo.runtime.graphs.layout import SIDES, FrameLayout
from edgestereo.runtime.letterbox import TOO_NEAR_ABOVE
from edgestereo.runtime.postprocess import HORIZON_PX, SHARE_STEP
from edgestereo.runtime.result import DEFAULT_MIN_CONFIDENCE


def _shape(size: Size, *channels: int) -> Shape:
    return 1, size.height, size.width, *channels


def build_stages(layout: FrameLayout, outputs: Collection[str]) -> dict[str, onnx.ModelProto]:
    """Return the graphs by name, for a network with these outputs. They chain by tensor name."""
    return {
        "rectify": _rectify(layout),
        "undo_drift": _undo_drift(layout.letterbox.resized),
        "pad": _pad(layout),
        "depth": _depth(layout, outputs),
    }


def _rectify(layout: FrameLayout) -> onnx.ModelProto:
    """From the frames to the resized views, and to the left `image` that a result holds."""
    builder, full, size = GraphBuilder(), layout.letterbox.frame, layout.letterbox.resized
    for side in SIDES:
        frame = builder.input(f"{side}_frame", _shape(full, layout.channels), "uint8")
        view = steps.rectify(frame, layout, size, side)
        builder.output(f"{side}_view", view, _shape(size, 3), "uint8")
        if side == "left":
            image = view if size == full else steps.rectify(frame, layout, full, "image")
            builder.output("image", image, _shape(full, 3), "uint8")
    return builder.graph


def _undo_drift(size: Size) -> onnx.ModelProto:
    builder = GraphBuilder()
    view = builder.input("right_view", _shape(size, 3), "uint8")
    matrix = builder.input("drift_matrix", (2, 3))
    kernels = builder.input("drift_kernels", (2, SUBPIXEL_STEPS, 4))
    corrected = resampling.warp(view, size, matrix, kernels)
    builder.output("corrected_view", corrected, _shape(size, 3), "uint8")
    return builder.graph


def _pad(layout: FrameLayout) -> onnx.ModelProto:
    """From the views to the network's inputs, and to what the validity checks read."""
    builder, letterbox, size = GraphBuilder(), layout.letterbox, layout.letterbox.resized
    for side in SIDES:
        view = builder.input(f"{side}_view", _shape(size, 3), "uint8")
        builder.output(side, steps.pad(view, letterbox), _shape(letterbox.padded, 3), "uint8")
        sample, sample_size = resampling.subsample(view, size, SAMPLE_STEP)
        builder.output(f"{side}_sample", sample, _shape(sample_size, 3), "uint8")
        builder.output(f"{side}_grey", grey := resampling.to_grey(view), _shape(size), "uint8")
        half, half_size = resampling.halve(grey, size)
        builder.output(f"{side}_half", half, _shape(half_size), "uint8")
    return builder.graph


def _depth(layout: FrameLayout, names: Collection[str]) -> onnx.ModelProto:
    """From the network's outputs to a result's maps, and to four numbers that sum them up."""
    builder, letterbox, frame = GraphBuilder(), layout.letterbox, layout.letterbox.frame
    outputs = {name: builder.input(f"network_{name}", _shape(letterbox.padded)) for name in names}
    views = {
        side: builder.input(f"{side}_view", _shape(letterbox.resized, 3), "uint8")
        for side in SIDES
        if "confidence" not in names
    }
    maps = steps.frame_maps(outputs, views, layout)
    maps["depth"], too_near = steps.masked_depth(maps)
    for name, each in maps.items():
        builder.output(name, each, _shape(frame))
    builder.output("too_near_mask", too_near.cast("float32"), _shape(frame), "uint8")
    confidence, sampled = resampling.subsample(maps["confidence"], frame, SHARE_STEP)
    near = resampling.subsample(maps["too_near"], frame, SHARE_STEP)[0] > TOO_NEAR_ABOVE
    at_horizon = ~(resampling.subsample(maps["disparity"], frame, SHARE_STEP)[0] >= HORIZON_PX)
    shares = [
        mask.cast("float32").sum([1, 2]) / (sampled.width * sampled.height)
        for mask in (confidence >= DEFAULT_MIN_CONFIDENCE, near, at_horizon)
    ]
    # The sum is finite only if every output is.
    checksum = total(list(outputs.values())).sum([1, 2])
    builder.output("summary", checksum.apply("Concat", *shares, axis=0), (4,))
    return builder.graph
