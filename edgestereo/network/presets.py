"""Named architectures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from edgestereo.network.architecture_file import read_architecture_file
from edgestereo.network.spec import (
    AllPairsSpec,
    ArchitectureSpec,
    ContextSpec,
    DeepStartSpec,
    FeatureSpec,
    GruLevelSpec,
    LayerSpec,
    Norm,
    PlainStemSpec,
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


def raft_stereo(
    *,
    stride: Literal[4, 8] = 4,
    gru_widths: Sequence[int] = (128, 128, 128),
    shared_backbone: bool = False,
    slow_fast: bool = False,
    context_norm: Norm = "batch",
    volume: AllPairsSpec | None = None,
) -> ArchitectureSpec:
    """RAFT-Stereo (Lipson, Teed and Deng, 3DV 2021). GRU widths run from fine to coarse."""
    stem = PlainStemSpec(width=64, stride=1 if stride == 4 else 2)
    context_trunk = TrunkSpec(stem=stem, layers=_RAFT_LAYERS, norm=context_norm)
    if shared_backbone:
        features = FeatureSpec(
            trunk=context_trunk, stride=stride, head_layers=(_RAFT_BLOCK,), kernel=3, width=256
        )
    else:
        trunk = TrunkSpec(stem=stem, layers=_RAFT_LAYERS, norm="instance")
        features = FeatureSpec(trunk=trunk, stride=stride, kernel=1, width=256)
    heads = [(_RAFT_BLOCK,), (_RAFT_BLOCK,), ()]
    levels = tuple(
        GruLevelSpec(
            width=width, start=DeepStartSpec(layers=head, norm=context_norm), gate_kernel=3
        )
        for width, head in zip(gru_widths, heads, strict=False)
    )
    return ArchitectureSpec(
        features=features,
        context=ContextSpec(
            trunk=None if shared_backbone else context_trunk,
            layers=_RAFT_HALVING * (len(levels) - 1),
            norm=context_norm,
        ),
        volume=volume or AllPairsSpec(),
        stages=(
            StageSpec(
                stride=stride,
                iterations=7 if shared_backbone else 32,
                levels=levels,
                schedule="slow-fast" if slow_fast else "even",
                enlarge="aligned-bilinear",
                update=ResidualUpdateSpec(),
                upsampler=SoftmaxUpsamplerSpec(),
            ),
        ),
    )


def realtime_variant(spec: ArchitectureSpec) -> ArchitectureSpec:
    """What RAFT-Stereo's authors do to a network of theirs: one backbone, and stride 8."""
    (stage,), trunk = spec.stages, spec.context.trunk
    assert trunk is not None, "the two encoders are still apart"
    levels, head = stage.levels[:2], stage.levels[0].start
    assert isinstance(head, DeepStartSpec), "RAFT-Stereo's GRUs start from layers of their own"
    features = FeatureSpec(
        trunk=trunk.model_copy(update={"stem": trunk.stem.model_copy(update={"stride": 2})}),
        stride=8,
        head_layers=head.layers,
        kernel=3,
        width=spec.features.width,
    )
    changes = {"stride": 8, "iterations": 7, "levels": levels, "schedule": "slow-fast"}
    return ArchitectureSpec(
        features=features,
        context=ContextSpec(layers=spec.context.layers[: len(_RAFT_HALVING)]),
        volume=spec.volume,
        stages=(stage.model_copy(update=changes),),
    )


def _searched(name: str) -> ArchitectureSpec:
    return read_architecture_file(Path(__file__).parent / f"searched/{name}.json").architecture


PRESETS: dict[str, ArchitectureSpec] = {
    "zero": _searched("zero"),
    "zero-rt": _searched("zero-rt"),
    "raft-stereo": raft_stereo(),
    "raft-stereo-rt": raft_stereo(
        stride=8, gru_widths=(128, 128), shared_backbone=True, slow_fast=True
    ),
    "raft-stereozero": _searched("raft-stereozero"),
}
PRESETS["raft-stereozero-rt"] = realtime_variant(PRESETS["raft-stereozero"])
