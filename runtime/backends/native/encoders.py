"""Kernel calls of the feature and context encoders."""

from collections.abc import Callable, Iterable

import numpy as np

from edgestereo.formats.arrays import Array
from edgestereo.network.constants import CONTRAST_FLOOR, HALF_RANGE
from edgestereo.network.spec import ContextSpec, FeatureSpec, LayerSpec, TrunkSpec
from edgestereo.runtime.backends.native.convolutions import (
    LINEAR,
    RELU,
    Activation,
    Epilogue,
    Filters,
    convolve_depthwise,
    pack_rows,
)
from edgestereo.runtime.backends.native.parameters import Module
from edgestereo.runtime.backends.native.program import Tensor, scratch
from edgestereo.runtime.backends.native.resample import add_enlarged

Pyramid = dict[int, Tensor]


def contrast_stem(module: Module, image: Array, channels: int) -> Tensor:
    """Add the stem. `image` is a contiguous (H, W, 3) uint8 array, which each run reads."""
    program, height, width = module.program, image.shape[0] // 4, image.shape[1] // 4
    texture, colour = (program.blocked(height, width, channels) for _ in range(2))
    kernels = module.array("texture.weight", channels, 3, 6, 6)
    kernels = (kernels - kernels.mean((2, 3), keepdims=True)) / HALF_RANGE
    colour_filters = (module / "colour.0").filters(channels, 3, 4)
    weights = (
        pack_rows(each.transpose(0, 2, 3, 1).reshape(channels, -1), program.lanes)
        for each in (kernels, colour_filters.weight)
    )
    line_floats = 3 * (4 * texture.row_pixels + 2)
    settings = channels, CONTRAST_FLOOR, scratch(6 * line_floats), line_floats
    program.add_rows("contrast_stem", height, texture, colour, image, *weights, *settings)
    mix = (module / "mix.0").filters(channels, channels)
    both_biases = Filters(mix.weight, mix.bias + colour_filters.bias)
    return module.convolve_with(lambda _: both_biases, [texture], Epilogue(Activation.RELU, colour))


def _plain(module: Module, source: Tensor, spec: LayerSpec) -> Tensor:
    return (module / 0).convolve([source], spec.width, spec.kernel, RELU, stride=spec.stride)


def _depthwise(module: Module, source: Tensor, spec: LayerSpec, last: Epilogue = RELU) -> Tensor:
    filters = (module / "0.0").filters(source.channels, 1, spec.kernel)
    spatial = convolve_depthwise(module.program, source, filters, spec.stride, last)
    return (module / "1.0").convolve([spatial], spec.width, 1, last)


def _keeps_shape(source: Tensor, spec: LayerSpec) -> bool:
    return spec.stride == 1 and source.channels == spec.width


def _residual(module: Module, source: Tensor, spec: LayerSpec) -> Tensor:
    first, shortcut = _plain(module / "first", source, spec), source
    if not _keeps_shape(source, spec):
        shortcut = (module / "shortcut.0").convolve([source], spec.width, stride=spec.stride)
    epilogue = Epilogue(Activation.RESIDUAL, state=shortcut)
    return (module / "second.0").convolve([first], spec.width, spec.kernel, epilogue)


def _ghost_module(
    module: Module, source: Tensor, channels: int, kernel: int, epilogue: Epilogue
) -> Tensor:
    """Add a ghost module with no concatenation, whose seam could fall inside a vector.

    The primary half is computed twice, and an identity filter keeps one copy as it is.
    """
    half = (channels + 1) // 2

    def joined(first: Filters, second: Filters) -> Filters:
        return Filters(
            *(np.concatenate(pair)[:channels] for pair in zip(first, second, strict=True))
        )

    primary = (module / "primary.0").filters(half, source.channels)
    cheap = (module / "cheap.0").filters(half, 1, kernel)
    identity = Filters(*map(np.zeros_like, cheap))
    identity.weight[:, :, kernel // 2, kernel // 2] = 1
    twice = module.convolve_with(
        lambda _: joined(primary, primary), [source], Epilogue(epilogue.activation)
    )
    return convolve_depthwise(module.program, twice, joined(identity, cheap), 1, epilogue)


def _ghost(module: Module, source: Tensor, spec: LayerSpec) -> Tensor:
    shortcut = source
    if not _keeps_shape(source, spec):
        shortcut = _depthwise(module / "shortcut", source, spec, LINEAR)
    wide = _ghost_module(module / "body.0", source, 2 * spec.width, spec.kernel, RELU)
    if spec.stride > 1:
        filters = (module / "body.1.0").filters(wide.channels, 1, spec.kernel)
        wide = convolve_depthwise(module.program, wide, filters, spec.stride)
    last = module / "body" / (2 if spec.stride > 1 else 1)
    return _ghost_module(last, wide, spec.width, spec.kernel, Epilogue(addend=shortcut))


LAYERS: dict[str, Callable[[Module, Tensor, LayerSpec], Tensor]] = {
    "conv": _plain,
    "residual": _residual,
    "depthwise": _depthwise,
    "ghost": _ghost,
}


def extend_pyramid(
    module: Module, pyramid: Pyramid, layers: Iterable[LayerSpec], first_index: int = 0
) -> Pyramid:
    pyramid = dict(pyramid)
    for index, spec in enumerate(layers, first_index):
        stride = max(pyramid)
        pyramid[stride * spec.stride] = LAYERS[spec.kind](module / index, pyramid[stride], spec)
    return pyramid


def add_back(module: Module, pyramid: Pyramid, down_to_stride: int) -> Pyramid:
    pyramid = dict(pyramid)
    strides = sorted((each for each in pyramid if each > down_to_stride), reverse=True)
    for index, stride in enumerate(strides):
        fine = pyramid[stride // 2]
        projected = (module / "projections" / index).convolve([pyramid[stride]], fine.channels)
        pyramid[stride // 2] = add_enlarged(module.program, fine, projected)
    return pyramid


def _trunk(module: Module, image: Array, spec: TrunkSpec) -> Pyramid:
    stem = contrast_stem(module / "stem", image, spec.stem.width)
    return extend_pyramid(module / "layers", {spec.stem.stride: stem}, spec.layers)


def encode_features(module: Module, image: Array, spec: FeatureSpec) -> tuple[Tensor, Pyramid]:
    """Return one view's matching features, and its trunk's feature pyramid."""
    pyramid = _trunk(module / "trunk", image, spec.trunk)
    merged = add_back(module / "add_back", pyramid, spec.stride)[spec.stride]
    head = extend_pyramid(module / "head", {spec.stride: merged}, spec.head_layers)[spec.stride]
    return (module / "output").convolve([head], spec.width, spec.kernel), pyramid


def encode_context(module: Module, shared: Pyramid, spec: ContextSpec) -> Pyramid:
    pyramid = extend_pyramid(module / "layers", shared, spec.layers)
    return add_back(module / "add_back", pyramid, spec.add_back_to_stride or max(pyramid))
