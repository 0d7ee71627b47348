"""The search spaces. A candidate network is one choice for each gene of a family."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from edgestereo.formats.arrays import Size
from edgestereo.network.spec import ArchitectureSpec

Genes = Mapping[str, Any]
_GeneTable = dict[str, tuple[Any, Sequence[Any]]]  # each gene's starting value and choices
_ABSENT = "none"


@dataclass(frozen=True)
class Family:
    """A search space. Each gene's choices are listed cheapest first."""

    genes: _GeneTable
    describe: Callable[[Genes], dict[str, Any]]  # from genes to the fields of a spec
    proxy_size: Size
    evidence_confidence: bool = True  # False builds the plain confidence head

    @property
    def start(self) -> Genes:
        return {name: start for name, (start, _) in self.genes.items()}

    def build(self, genes: Genes) -> ArchitectureSpec:
        described = self.describe(genes)
        if "confidence" in described and not self.evidence_confidence:
            del described["confidence"]["surround"]
        return ArchitectureSpec.model_validate(described)


def _layer_genes(
    slot: str, kind: str, width: int, kinds: Sequence[str], widths: Sequence[int]
) -> _GeneTable:
    genes: _GeneTable = {"kind": (kind, kinds), "width": (width, widths), "kernel": (3, (3, 5))}
    return {f"{slot}.{key}": gene for key, gene in genes.items()}


def _layers(genes: Genes, *slots: str, halving: bool = False) -> list[dict[str, Any]]:
    """Describe the layers in these slots. With `halving`, the first has stride 2."""
    return [
        {key: genes[f"{slot}.{key}"] for key in ("kind", "width", "kernel")}
        | {"stride": 2 if halving and slot == slots[0] else 1}
        for slot in slots
        if genes[f"{slot}.kind"] != _ABSENT
    ]


def _gru_widths(genes: Genes, stage: str) -> list[int]:
    return [genes[f"{stage}.width{level}"] for level in range(genes[f"{stage}.levels"])]


_ZERO_KINDS = ("depthwise", "ghost", "conv", "residual")
# Multiples of 16 fill the vector units of CPUs, and TensorRT's tiles.
_ZERO_WIDTHS = {4: (16, 32, 48, 64), 8: (32, 48, 64, 80, 96), 16: (32, 48, 64, 96, 128)}
_ZERO_SLOTS = {4: ("s4a", "s4b"), 8: ("s8a", "s8b", "s8c"), 16: ("s16a", "s16b", "s16c")}
_SURROUND_KERNELS_AND_STRIDES = ((1, 1), (3, 2), (3, 2), (5, 1), (5, 1))


def _zero_family(
    layers: Mapping[str, tuple[str, int]],
    coarse: tuple[int, int, int],
    fine: int,
    fixed: Sequence[dict[str, Any]],
    confidence_widths: tuple[int, int],
) -> Family:
    """Build a family around a starting network. `fixed` holds each stage's unsearched settings.

    `coarse` is the widths of two GRU levels and of the motion features, and `confidence_widths`
    those of the confidence head and of its surround.
    """
    wide, narrow = (16, 32, 48, 64, 96), (16, 32, 48)
    genes: _GeneTable = {"stem.width": (32, narrow), "features.width": (32, narrow)}
    for stride, slots in _ZERO_SLOTS.items():
        for slot in slots:
            kind, width = layers.get(slot, (_ABSENT, layers[slots[0]][1]))
            kinds = _ZERO_KINDS if slot == slots[0] else (_ABSENT, *_ZERO_KINDS)
            genes |= _layer_genes(slot, kind, width, kinds, _ZERO_WIDTHS[stride])
    genes |= {
        "coarse.levels": (2, (1, 2, 3)),
        "coarse.width0": (coarse[0], wide),
        "coarse.width1": (coarse[1], wide),
        "coarse.width2": (coarse[1], wide),
        "coarse.motion": (coarse[2], wide),
        "fine.levels": (1, (1, 2)),
        "fine.width0": (fine, narrow),
        "fine.width1": (fine, narrow),
        "fine.motion": (fine, narrow),
    }
    return Family(genes, partial(_describe_zero, fixed, confidence_widths), Size(256, 128))


def _describe_zero(
    fixed: Sequence[dict[str, Any]], confidence_widths: tuple[int, int], genes: Genes
) -> dict[str, Any]:
    by_stride = {
        stride: _layers(genes, *slots, halving=stride > 4) for stride, slots in _ZERO_SLOTS.items()
    }
    context = by_stride[16]
    if genes["coarse.levels"] == 3:
        context.append({"kind": "depthwise", "width": context[-1]["width"], "stride": 2})
    stages = [
        {
            "stride": stride,
            "iterations": parts["iterations"],
            "levels": [{"width": width} for width in _gru_widths(genes, stage)],
            "update": {
                "kind": "propagation",
                "width": genes[f"{stage}.motion"],
                "distances": parts["distances"],
            },
            "upsampler": {"kind": "gated", **parts["upsampler"]},
        }
        for stage, stride, parts in zip(("coarse", "fine"), (8, 4), fixed, strict=True)
    ]
    stem = {"kind": "contrast", "width": genes["stem.width"]}
    trunk = {"stem": stem, "layers": by_stride[4] + by_stride[8]}
    surround = [
        {"kind": "conv", "width": confidence_widths[1], "kernel": kernel, "stride": stride}
        for kernel, stride in _SURROUND_KERNELS_AND_STRIDES
    ]
    return {
        "features": {"trunk": trunk, "stride": 4, "kernel": 3, "width": genes["features.width"]},
        "context": {"layers": context, "add_back_to_stride": 8},
        "volume": {"kind": "band"},
        "stages": stages,
        "confidence": {"width": confidence_widths[0], "surround": surround},
    }


_RAFT_KINDS = ("depthwise", "ghost", "residual")
_RAFT_WIDTHS = (16, 32, 48, 64, 96, 128)
_RAFT_TRUNK = {"1": 64, "2": 96, "3": 128}
_RAFT_ITERATIONS = 10  # as in the paper


def _raft_family() -> Family:
    genes: _GeneTable = {"features.width": (256, (32, 64, 128, 256))}
    blocks = {f"{name}{i}": w for name in ("features", "context") for i, w in _RAFT_TRUNK.items()}
    for block, width in (blocks | {"context4": 128, "context5": 128}).items():
        for slot in (f"{block}a", f"{block}b"):
            genes |= _layer_genes(slot, "residual", width, _RAFT_KINDS, _RAFT_WIDTHS)
    for name in ("features", "context"):
        genes[f"{name}.stem.width"] = 64, (16, 32, 64)
        genes[f"{name}.stem.kernel"] = 7, (3, 5, 7)
    genes |= _layer_genes("head", "residual", 128, _RAFT_KINDS, _RAFT_WIDTHS)
    genes["gru.levels"] = 3, (1, 2, 3)
    genes |= {f"gru.width{level}": (128, _RAFT_WIDTHS[1:]) for level in range(3)}
    return Family(genes, _describe_raft, Size(128, 64))


def _describe_raft(genes: Genes) -> dict[str, Any]:
    def blocks(name: str, numbers: range) -> list[dict[str, Any]]:
        pairs = (_layers(genes, f"{name}{n}a", f"{name}{n}b", halving=n > 1) for n in numbers)
        return [layer for pair in pairs for layer in pair]

    def trunk(name: str, norm: str) -> dict[str, Any]:
        stem = {"kind": "plain"} | {key: genes[f"{name}.stem.{key}"] for key in ("width", "kernel")}
        return {"stem": stem, "layers": blocks(name, range(1, 4)), "norm": norm}

    widths = _gru_widths(genes, "gru")
    heads = [_layers(genes, "head")] * 2 + [[]]
    stage = {
        "stride": 4,
        "iterations": _RAFT_ITERATIONS,
        "levels": [
            {"width": width, "gate_kernel": 3, "start": {"kind": "deep", "layers": head}}
            for width, head in zip(widths, heads, strict=False)
        ],
        "enlarge": "aligned-bilinear",
        # These keep RAFT-Stereo's proportions to the finest GRU.
        "update": {"kind": "residual", "width": widths[0], "head_width": 2 * widths[0]},
        "upsampler": {"kind": "softmax", "width": 2 * widths[0]},
    }
    features, context = trunk("features", "instance"), trunk("context", "batch")
    return {
        "features": {"trunk": features, "stride": 4, "kernel": 1, "width": genes["features.width"]},
        "context": {"trunk": context, "layers": blocks("context", range(4, 3 + len(widths)))},
        "volume": {"kind": "all-pairs"},
        "stages": [stage],
    }


FAMILIES = {
    "zero": _zero_family(
        {
            "s4a": ("residual", 32),
            "s8a": ("conv", 64),
            "s8b": ("residual", 64),
            "s16a": ("conv", 96),
            "s16b": ("residual", 96),
        },
        coarse=(64, 48, 48),
        fine=32,
        fixed=[
            {"iterations": 3, "distances": (1, 3), "upsampler": {"width": 48}},
            {"iterations": 3, "distances": (1, 3), "upsampler": {"width": 32, "kernel": 3}},
        ],
        confidence_widths=(32, 48),
    ),
    "zero-rt": _zero_family(
        {
            "s4a": ("residual", 32),
            "s8a": ("conv", 48),
            "s8b": ("conv", 48),
            "s16a": ("conv", 64),
            "s16b": ("residual", 64),
        },
        coarse=(32, 32, 32),
        fine=16,
        fixed=[
            {"iterations": 2, "distances": (1, 3), "upsampler": {"width": 32}},
            {"iterations": 2, "distances": (2,), "upsampler": {"width": 32, "neighbours": 4}},
        ],
        confidence_widths=(16, 32),
    ),
    "raft-stereo": _raft_family(),
}
