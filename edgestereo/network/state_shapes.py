"""The names and shapes in a stereo network's state dict, worked out from its spec with no torch.

They let a plain install refuse weights that do not fit. Each function follows the module of the
same name, and a test compares them.
"""

from collections.abc import Iterable, Iterator

from edgestereo.network.spec import (
    ArchitectureSpec,
    BandSpec,
    DeepStartSpec,
    GruLevelSpec,
    LayerSpec,
    Norm,
    PlainStemSpec,
    ResidualUpdateSpec,
    SoftmaxUpsamplerSpec,
    StageSpec,
    TrunkSpec,
)

Shape = tuple[int, ...]
_Entries = Iterator[tuple[str, Shape]]
_NORM_PARTS = {
    "batch": ("weight", "bias", "running_mean", "running_var"),
    "group": ("weight", "bias"),
}


def state_shapes(spec: ArchitectureSpec) -> dict[str, Shape]:
    """Without the batch norms' step counters, which a checkpoint need not hold."""
    return dict((*_features(spec), *_context(spec), *_matcher(spec), *_stages(spec)))


def _conv(name: str, width_in: int, width: int, kernel: int = 1) -> _Entries:
    yield f"{name}.weight", (width, width_in, kernel, kernel)
    yield f"{name}.bias", (width,)


def _normed(name: str, width_in: int, width: int, kernel: int, norm: Norm) -> _Entries:
    yield from _conv(f"{name}.0", width_in, width, kernel)
    yield from ((f"{name}.1.{part}", (width,)) for part in _NORM_PARTS.get(norm, ()))


def _depthwise_layer(name: str, width_in: int, spec: LayerSpec, norm: Norm) -> _Entries:
    yield from _normed(f"{name}.0", 1, width_in, spec.kernel, norm)
    yield from _normed(f"{name}.1", width_in, spec.width, 1, norm)


def _ghost_module(name: str, width_in: int, width: int, kernel: int, norm: Norm) -> _Entries:
    yield from _normed(f"{name}.primary", width_in, (width + 1) // 2, 1, norm)
    yield from _normed(f"{name}.cheap", 1, (width + 1) // 2, kernel, norm)


def _layer(name: str, width_in: int, spec: LayerSpec, norm: Norm) -> _Entries:
    width, kernel = spec.width, spec.kernel
    keeps_shape = spec.stride == 1 and width_in == width
    match spec.kind:
        case "conv":
            yield from _normed(name, width_in, width, kernel, norm)
        case "depthwise":
            yield from _depthwise_layer(name, width_in, spec, norm)
        case "residual":
            yield from _normed(f"{name}.first", width_in, width, kernel, norm)
            yield from _normed(f"{name}.second", width, width, kernel, norm)
            if not keeps_shape:
                yield from _normed(f"{name}.shortcut", width_in, width, 1, norm)
        case "ghost":
            yield from _ghost_module(f"{name}.body.0", width_in, 2 * width, kernel, norm)
            if spec.stride > 1:
                yield from _normed(f"{name}.body.1", 1, 2 * width, kernel, norm)
            last = 2 if spec.stride > 1 else 1
            yield from _ghost_module(f"{name}.body.{last}", 2 * width, width, kernel, norm)
            if not keeps_shape:
                yield from _depthwise_layer(f"{name}.shortcut", width_in, spec, norm)


def _layer_chain(name: str, width_in: int, specs: Iterable[LayerSpec], norm: Norm) -> _Entries:
    for index, spec in enumerate(specs):
        yield from _layer(f"{name}.{index}", width_in, spec, norm)
        width_in = spec.width


def _width_after(width_in: int, specs: tuple[LayerSpec, ...]) -> int:
    return specs[-1].width if specs else width_in


def _trunk(name: str, spec: TrunkSpec) -> _Entries:
    width = spec.stem.width
    if isinstance(spec.stem, PlainStemSpec):
        yield from _normed(f"{name}.stem.layer", 3, width, spec.stem.kernel, spec.norm)
    else:
        yield f"{name}.stem.texture.weight", (width, 3, 6, 6)
        yield from _normed(f"{name}.stem.mix", width, width, 1, "batch")
        yield from _normed(f"{name}.stem.colour", 3, width, 4, "batch")
    yield from _layer_chain(f"{name}.layers", width, spec.layers, spec.norm)


def _add_back(name: str, widths: dict[int, int], stride: int) -> _Entries:
    for index, each in enumerate(sorted((each for each in widths if each > stride), reverse=True)):
        yield from _conv(f"{name}.projections.{index}", widths[each], widths[each // 2])


def _features(spec: ArchitectureSpec) -> _Entries:
    features, widths = spec.features, spec.features.trunk.widths_by_stride()
    width, head = widths[features.stride], features.head_layers
    yield from _trunk("features.trunk", features.trunk)
    yield from _add_back("features.add_back", widths, features.stride)
    yield from _layer_chain("features.head", width, head, features.head_norm)
    yield from _conv("features.output", _width_after(width, head), features.width, features.kernel)


def _context(spec: ArchitectureSpec) -> _Entries:
    context, widths = spec.context, spec.context_widths
    trunk = context.trunk or spec.features.trunk
    if context.trunk:
        yield from _trunk("context.trunk", trunk)
    width = _width_after(trunk.stem.width, trunk.layers)
    yield from _layer_chain("context.layers", width, context.layers, context.norm)
    yield from _add_back("context.add_back", widths, context.add_back_to_stride or max(widths))


def _matcher(spec: ArchitectureSpec) -> _Entries:
    if not isinstance(spec.volume, BandSpec):
        return
    width = spec.context_widths[spec.stages[0].stride]
    for line in ("matcher.aggregator.rows", "matcher.aggregator.columns"):
        yield from _conv(f"{line}.query", width, spec.volume.attention_width)
        yield from _conv(f"{line}.key", width, spec.volume.attention_width)
        yield f"{line}.log_penalty_per_cell", ()
    yield from _conv("matcher.aggregator.shares", width, 4)
    yield "matcher.occlusion_weight", ()
    yield "matcher.log_scales", (2,)


def _window_width(spec: ArchitectureSpec, stride: int) -> int:
    volume = spec.volume
    if not isinstance(volume, BandSpec):
        return volume.levels * (2 * volume.radius + 1)
    coarse = [volume.mixed_radius, volume.raw_radius, volume.occlusion_radius]
    radii = [volume.fine_radius] if stride == spec.features.stride else coarse
    return sum(2 * radius + 1 for radius in radii)


def _conv_gru(name: str, spec: GruLevelSpec, context_width: int, input_width: int) -> _Entries:
    width, start = spec.width, spec.start
    if isinstance(start, DeepStartSpec):
        for head in (f"{name}.first_state", f"{name}.bias_features"):
            yield from _layer_chain(f"{head}.0", context_width, start.layers, start.norm)
            yield from _conv(f"{head}.1", _width_after(context_width, start.layers), width, 3)
        bias_width, bias_kernel = width, 3
    else:
        yield from _conv(f"{name}.first_state", context_width, width)
        bias_width, bias_kernel = context_width, 1
    for index, gate in enumerate(("update", "reset", "candidate")):
        kernel = spec.candidate_kernel if gate == "candidate" else spec.gate_kernel
        yield from _conv(f"{name}.biases.{index}", bias_width, width, bias_kernel)
        yield from _conv(f"{name}.{gate}", width + input_width, width, kernel)


def _update(name: str, stage: StageSpec, window_width: int) -> _Entries:
    spec, hidden_width = stage.update, stage.levels[0].width
    if isinstance(spec, ResidualUpdateSpec):
        half = spec.width // 2
        yield from _conv(f"{name}.scores.0", window_width, half)
        yield from _conv(f"{name}.scores.2", half, half, 3)
        yield from _conv(f"{name}.flow.0", 2, half, 7)
        yield from _conv(f"{name}.flow.2", half, half, 3)
        yield from _conv(f"{name}.joint.0", 2 * half, spec.width - 2, 3)
        yield from _conv(f"{name}.head.0", hidden_width, spec.head_width, 3)
        yield from _conv(f"{name}.head.2", spec.head_width, 1, 3)
    else:
        count = 8 * len(spec.distances)
        read = window_width + 2 * count
        yield from _conv(f"{name}.motion.0", read + -read % 4, spec.width)
        yield from _conv(f"{name}.head", hidden_width, count + 1, spec.head_kernel)


def _upsampler(name: str, stage: StageSpec, context_width: int, factor: int) -> _Entries:
    spec, hidden_width = stage.upsampler, stage.levels[0].width
    if isinstance(spec, SoftmaxUpsamplerSpec):
        yield from _conv(f"{name}.mask.0", hidden_width, spec.width, 3)
        yield from _conv(f"{name}.mask.2", spec.width, 9 * factor**2)
    else:
        state_width = hidden_width + context_width
        yield from _conv(f"{name}.from_state", state_width, spec.width, spec.kernel)
        yield from _conv(f"{name}.from_steps", spec.neighbours, spec.width)
        yield from _conv(f"{name}.gates", spec.width, spec.neighbours * factor**2)


def _stages(spec: ArchitectureSpec) -> _Entries:
    output_strides = [stage.stride for stage in spec.stages[1:]] + [1]
    for index, stage in enumerate(spec.stages):
        name, widths = f"stages.{index}", [level.width for level in stage.levels]
        contexts = [spec.context_widths[stride] for stride in stage.level_strides]
        if index:
            previous_width = spec.stages[index - 1].levels[0].width
            yield from _conv(f"{name}.handover.from_context", contexts[0], widths[0], 3)
            yield from _conv(f"{name}.handover.from_previous", previous_width, widths[0])
            contexts[0] = widths[0]
        finer, coarser = [stage.update.width, *widths[:-1]], [*widths[1:], 0]
        for place, level in enumerate(stage.levels):
            input_width = finer[place] + coarser[place]
            yield from _conv_gru(f"{name}.gru.levels.{place}", level, contexts[place], input_width)
        yield from _update(f"{name}.update", stage, _window_width(spec, stage.stride))
        factor = stage.stride // output_strides[index]
        yield from _upsampler(f"{name}.upsampler", stage, contexts[0], factor)
    if spec.confidence:
        state_width = widths[0] + contexts[0] + stage.update.width
        yield from _conv("confidence.layers.0", state_width, spec.confidence.width)
        yield from _conv("confidence.layers.2", spec.confidence.width, stage.stride**2)
