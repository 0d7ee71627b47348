"""Named architectures."""

from edgestereo.network.spec import (
    AllPairsSpec,
    ArchitectureSpec,
    BandSpec,
    ConfidenceSpec,
    ContextSpec,
    ContrastStemSpec,
    DeepStartSpec,
    FeatureSpec,
    GatedUpsamplerSpec,
    GruLevelSpec,
    LayerSpec,
    Norm,
    PlainStemSpec,
    PropagationUpdateSpec,
    ResidualUpdateSpec,
    SoftmaxUpsamplerSpec,
    StageSpec,
    TrunkSpec,
)

_RAFT_BLOCK = LayerSpec(kind="residual", width=128)
_RAFT_HALVING = (LayerSpec(kind="residual", width=128, stride=2), _RAFT_BLOCK)
_RAFT_LAYERS = (
    LayerSpec(kind="residual", width=64),
    LayerSpec(kind="residual", width=64),
    LayerSpec(kind="residual", width=96, stride=2),
    LayerSpec(kind="residual", width=96),
    *_RAFT_HALVING,
)


def _raft_level(head_layers: tuple[LayerSpec, ...], norm: Norm = "batch") -> GruLevelSpec:
    start = DeepStartSpec(layers=head_layers, norm=norm)
    return GruLevelSpec(width=128, start=start, gate_kernel=3)


def raft_stereo(context_norm: Norm = "batch") -> ArchitectureSpec:
    """RAFT-Stereo (Lipson, Teed and Deng, 3DV 2021)."""
    stem = PlainStemSpec(width=64)
    level = _raft_level((_RAFT_BLOCK,), context_norm)
    return ArchitectureSpec(
        features=FeatureSpec(
            trunk=TrunkSpec(stem=stem, layers=_RAFT_LAYERS, norm="instance"),
            stride=4,
            kernel=1,
            width=256,
        ),
        context=ContextSpec(
            trunk=TrunkSpec(stem=stem, layers=_RAFT_LAYERS, norm=context_norm),
            layers=_RAFT_HALVING * 2,
            norm=context_norm,
        ),
        volume=AllPairsSpec(),
        stages=(
            StageSpec(
                stride=4,
                iterations=32,
                levels=(level, level, _raft_level((), context_norm)),
                enlarge="aligned-bilinear",
                update=ResidualUpdateSpec(),
                upsampler=SoftmaxUpsamplerSpec(),
            ),
        ),
    )


_RAFT_STEREO_RT = ArchitectureSpec(
    features=FeatureSpec(
        trunk=TrunkSpec(stem=PlainStemSpec(width=64, stride=2), layers=_RAFT_LAYERS),
        stride=8,
        head_layers=(_RAFT_BLOCK,),
        kernel=3,
        width=256,
    ),
    context=ContextSpec(layers=_RAFT_HALVING),
    volume=AllPairsSpec(),
    stages=(
        StageSpec(
            stride=8,
            iterations=7,
            levels=(_raft_level((_RAFT_BLOCK,)),) * 2,
            schedule="slow-fast",
            enlarge="aligned-bilinear",
            update=ResidualUpdateSpec(),
            upsampler=SoftmaxUpsamplerSpec(),
        ),
    ),
)

_ZERO_RT = ArchitectureSpec(
    features=FeatureSpec(
        trunk=TrunkSpec(
            stem=ContrastStemSpec(width=32),
            layers=(
                LayerSpec(kind="residual", width=32),
                LayerSpec(kind="conv", width=48, stride=2),
                LayerSpec(kind="conv", width=48),
            ),
        ),
        stride=4,
        kernel=3,
        width=32,
    ),
    context=ContextSpec(
        layers=(LayerSpec(kind="conv", width=64, stride=2), LayerSpec(kind="residual", width=64)),
        add_back_to_stride=8,
    ),
    volume=BandSpec(),
    stages=(
        StageSpec(
            stride=8,
            iterations=2,
            levels=(GruLevelSpec(width=32), GruLevelSpec(width=32)),
            update=PropagationUpdateSpec(width=32, distances=(1, 3)),
            upsampler=GatedUpsamplerSpec(width=32),
        ),
        StageSpec(
            stride=4,
            iterations=2,
            levels=(GruLevelSpec(width=16),),
            update=PropagationUpdateSpec(width=16, distances=(2,)),
            upsampler=GatedUpsamplerSpec(width=32, neighbours=4),
        ),
    ),
    confidence=ConfidenceSpec(width=16),
)

_ZERO = ArchitectureSpec(
    features=FeatureSpec(
        trunk=TrunkSpec(
            stem=ContrastStemSpec(width=32),
            layers=(
                LayerSpec(kind="residual", width=32),
                LayerSpec(kind="conv", width=64, stride=2),
                LayerSpec(kind="residual", width=64),
            ),
        ),
        stride=4,
        kernel=3,
        width=32,
    ),
    context=ContextSpec(
        layers=(LayerSpec(kind="conv", width=96, stride=2), LayerSpec(kind="residual", width=96)),
        add_back_to_stride=8,
    ),
    volume=BandSpec(),
    stages=(
        StageSpec(
            stride=8,
            iterations=3,
            levels=(GruLevelSpec(width=64), GruLevelSpec(width=48)),
            update=PropagationUpdateSpec(width=48, distances=(1, 3)),
            upsampler=GatedUpsamplerSpec(width=48),
        ),
        StageSpec(
            stride=4,
            iterations=3,
            levels=(GruLevelSpec(width=32),),
            update=PropagationUpdateSpec(width=32, distances=(1, 3)),
            upsampler=GatedUpsamplerSpec(width=32, kernel=3),
        ),
    ),
    confidence=ConfidenceSpec(width=32),
)

PRESETS: dict[str, ArchitectureSpec] = {
    "zero": _ZERO,
    "zero-rt": _ZERO_RT,
    "raft-stereo": raft_stereo(),
    "raft-stereo-rt": _RAFT_STEREO_RT,
}
