"""The named architectures that `--architecture` accepts."""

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
_RAFT_LAYERS = tuple(
    LayerSpec(kind="residual", width=width, stride=stride)
    for width, stride in ((64, 1), (64, 1), (96, 2), (96, 1), (128, 2), (128, 1))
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
    """Return RAFT-Stereo (Lipson, Teed and Deng, 3DV 2021). GRU widths run fine to coarse."""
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
    starts = [DeepStartSpec(layers=head, norm=context_norm) for head in heads]
    levels = tuple(
        GruLevelSpec(width=width, start=start, gate_kernel=3)
        for width, start in zip(gru_widths, starts, strict=False)
    )
    context = ContextSpec(
        trunk=None if shared_backbone else context_trunk,
        layers=_RAFT_HALVING * (len(levels) - 1),
        norm=context_norm,
    )
    stage = StageSpec(
        stride=stride,
        iterations=7 if shared_backbone else 32,
        levels=levels,
        schedule="slow-fast" if slow_fast else "even",
        enlarge="aligned-bilinear",
        update=ResidualUpdateSpec(),
        upsampler=SoftmaxUpsamplerSpec(),
    )
    volume = volume or AllPairsSpec()
    return ArchitectureSpec(features=features, context=context, volume=volume, stages=(stage,))


def realtime_variant(spec: ArchitectureSpec) -> ArchitectureSpec:
    """Apply RAFT-Stereo's realtime changes: a shared backbone, stride 8 and two GRU levels."""
    (stage,), trunk = spec.stages, spec.context.trunk
    assert trunk is not None, "the context has a trunk of its own"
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
    "raft-stereo-rt": realtime_variant(raft_stereo()),
    "raft-stereozero": _searched("raft-stereozero"),
}
PRESETS["raft-stereozero-rt"] = realtime_variant(PRESETS["raft-stereozero"])
