"""Translating a whole network of the `zero` family into a program."""

from edgestereo.formats.arrays import Array
from edgestereo.network.spec import (
    ArchitectureSpec,
    BandSpec,
    EvidenceConfidenceSpec,
    GatedUpsamplerSpec,
    PropagationUpdateSpec,
    StageSpec,
)
from edgestereo.runtime.backends.native.confidence import evidence_confidence, plain_confidence
from edgestereo.runtime.backends.native.convolutions import Activation, Epilogue
from edgestereo.runtime.backends.native.cost_volume import CostVolume, match
from edgestereo.runtime.backends.native.disparity import advance, observe, upsample
from edgestereo.runtime.backends.native.encoders import encode_context, encode_features
from edgestereo.runtime.backends.native.gru import ConvGru, pool
from edgestereo.runtime.backends.native.parameters import Module
from edgestereo.runtime.backends.native.program import Tensor
from edgestereo.runtime.backends.native.resample import enlarge_nearest

_FOLDED_NORMS = ("batch", "none")


def find_unsupported_part(spec: ArchitectureSpec) -> str | None:
    """Name the first part that has no kernel, or return None for a `zero`-family network."""
    features, stages = spec.features, spec.stages
    norms = {features.trunk.norm}
    norms |= {features.head_norm} if features.head_layers else set()
    norms |= {spec.context.norm} if spec.context.layers else set()
    parts = {
        "an all-pairs volume": spec.volume.kind != "band",
        "a plain stem": features.trunk.stem.kind != "contrast",
        "a second trunk": spec.context.trunk is not None,
        "group or instance norm": not norms.issubset(_FOLDED_NORMS),
        "a residual update": any(each.update.kind != "propagation" for each in stages),
        "a softmax upsampler": any(each.upsampler.kind != "gated" for each in stages),
        "the slow-fast schedule": any(each.schedule != "even" for each in stages),
        "bilinear enlarging": any(each.enlarge != "nearest" for each in stages),
        "deep GRU heads": any(
            level.start.kind != "pointwise" for each in stages for level in each.levels
        ),
    }
    return next((part for part, present in parts.items() if present), None)


def add_network(
    module: Module, spec: ArchitectureSpec, left: Array, right: Array
) -> dict[str, Tensor]:
    """Add every step to the module's program, and return the outputs by name.

    The views are contiguous (H, W, 3) uint8 arrays, whose sides are multiples of 32.
    """
    assert isinstance(spec.volume, BandSpec)
    program = module.program
    with program.scope("features"):
        right_features, _ = encode_features(module / "features", right, spec.features)
        left_features, pyramid = encode_features(module / "features", left, spec.features)
    with program.scope("context"):
        context = encode_context(module / "context", pyramid, spec.context)
    with program.scope("matcher"):
        maps = left_features, right_features, context[spec.stages[0].stride]
        disparity_px, volumes = match(module / "matcher", *maps, spec.volume, spec.features.stride)
    states: list[list[Tensor]] = []
    output_strides = [stage.stride for stage in spec.stages[1:]] + [1]
    for index, stage in enumerate(spec.stages):
        assert isinstance(stage.upsampler, GatedUpsamplerSpec)
        own, contexts = module / "stages" / index, [context[s] for s in stage.level_strides]
        with program.scope(f"stages.{index}"):
            if states:
                contexts[0] = _merge_previous_stage(
                    own / "handover", contexts[0], states[-1][0], stage
                )
            disparity_px, state = _iterate(
                own, disparity_px, volumes[stage.stride], contexts, stage
            )
        states.append(state)
        with program.scope("upsampler"):
            factor = stage.stride // output_strides[index]
            disparity_px = upsample(
                own / "upsampler", disparity_px, state[:2], stage.upsampler, factor
            )
    outputs, head = [disparity_px], module / "confidence"
    with program.scope("confidence"):
        if isinstance(spec.confidence, EvidenceConfidenceSpec):
            outputs += evidence_confidence(
                head, states, (left, right), disparity_px, spec.confidence
            )
        elif spec.confidence:
            outputs.append(plain_confidence(head, state, spec.confidence.width, stage.stride))
    return dict(zip(spec.output_names, outputs, strict=True))


def _merge_previous_stage(
    module: Module, context: Tensor, previous_hidden: Tensor, stage: StageSpec
) -> Tensor:
    width = stage.levels[0].width
    carried = (module / "from_previous").convolve([previous_hidden], width)
    epilogue = Epilogue(Activation.RELU, enlarge_nearest(module.program, carried))
    return (module / "from_context").convolve([context], width, 3, epilogue)


def _iterate(
    module: Module,
    disparity_px: Tensor,
    volume: CostVolume,
    contexts: list[Tensor],
    stage: StageSpec,
) -> tuple[Tensor, list[Tensor]]:
    """Return the last disparity, and the finest level's hidden state, context and motion."""
    assert isinstance(stage.update, PropagationUpdateSpec)
    program, update = module.program, module / "update"
    levels = [
        ConvGru(module / "gru.levels" / index, level, context)
        for index, (level, context) in enumerate(zip(stage.levels, contexts, strict=True))
    ]
    for _ in range(stage.iterations):
        from_coarser: list[Tensor] = []
        for index in range(len(levels) - 1, 0, -1):
            levels[index].update([pool(program, levels[index - 1].hidden), *from_coarser])
            from_coarser = [enlarge_nearest(program, levels[index].hidden)]
        # The look-ups come last, so that they fuse with the finest level's gates.
        observation = observe(update, disparity_px, volume, stage.update, stage.stride)
        levels[0].update([observation.motion, *from_coarser])
        disparity_px = advance(update, observation, levels[0].hidden, stage.update, stage.stride)
    return disparity_px, [levels[0].hidden, contexts[0], observation.motion]
