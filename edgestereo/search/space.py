"""The families of networks that can be searched. A candidate is one choice for each gene."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from edgestereo.formats.arrays import Size
from edgestereo.network.spec import ArchitectureSpec

Genes = Mapping[str, Any]
_ABSENT = "none"
_KERNELS = (3, 5)


class _Gene(NamedTuple):
    name: str
    start: Any
    choices: Sequence[Any]


@dataclass(frozen=True)
class Family:
    choices: dict[str, Sequence[Any]]
    start: Genes  # the network that was designed by hand
    describe: Callable[[Genes], dict[str, Any]]
    proxy_size: Size
    evidence_confidence: bool = True  # False leaves the confidence head its width alone

    def build(self, genes: Genes) -> ArchitectureSpec:
        described = self.describe(genes)
        if "confidence" in described and not self.evidence_confidence:
            del described["confidence"]["surround"]
        return ArchitectureSpec.model_validate(described)


def _family(
    genes: Sequence[_Gene], describe: Callable[[Genes], dict[str, Any]], proxy_size: Size
) -> Family:
    """Choices are listed from the cheapest."""
    choices = {gene.name: gene.choices for gene in genes}
    start = {gene.name: gene.start for gene in genes}
    return Family(choices, start, describe, proxy_size)


def _layer_genes(
    slot: str, kind: str, width: int, kinds: Sequence[str], widths: Sequence[int]
) -> Iterator[_Gene]:
    yield _Gene(f"{slot}.kind", kind, kinds)
    yield _Gene(f"{slot}.width", width, widths)
    yield _Gene(f"{slot}.kernel", 3, _KERNELS)


def _layers(genes: Genes, *slots: str, halving: bool = False) -> list[dict[str, Any]]:
    """With `halving`, the first of them has stride 2."""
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
    """`coarse` is the widths of two GRU levels and of the motion features.

    `confidence_widths` are those of the head and of its surround.
    """
    genes = [_Gene("stem.width", 32, (16, 32, 48)), _Gene("features.width", 32, (16, 32, 48))]
    for stride, slots in _ZERO_SLOTS.items():
        for slot in slots:
            kind, width = layers.get(slot, (_ABSENT, layers[slots[0]][1]))
            kinds = _ZERO_KINDS if slot == slots[0] else (_ABSENT, *_ZERO_KINDS)
            genes += _layer_genes(slot, kind, width, kinds, _ZERO_WIDTHS[stride])
    wide, narrow = (16, 32, 48, 64, 96), (16, 32, 48)
    genes += [
        _Gene("coarse.levels", 2, (1, 2, 3)),
        _Gene("coarse.width0", coarse[0], wide),
        _Gene("coarse.width1", coarse[1], wide),
        _Gene("coarse.width2", coarse[1], wide),
        _Gene("coarse.motion", coarse[2], wide),
        _Gene("fine.levels", 1, (1, 2)),
        _Gene("fine.width0", fine, narrow),
        _Gene("fine.width1", fine, narrow),
        _Gene("fine.motion", fine, narrow),
    ]
    return _family(genes, partial(_describe_zero, fixed, confidence_widths), Size(256, 128))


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
    surround = [
        {"kind": "conv", "width": confidence_widths[1], "kernel": kernel, "stride": stride}
        for kernel, stride in _SURROUND_KERNELS_AND_STRIDES
    ]
    return {
        "features": {
            "trunk": {"stem": stem, "layers": by_stride[4] + by_stride[8]},
            "stride": 4,
            "kernel": 3,
            "width": genes["features.width"],
        },
        "context": {"layers": context, "add_back_to_stride": 8},
        "volume": {"kind": "band"},
        "stages": stages,
        "confidence": {"width": confidence_widths[0], "surround": surround},
    }


_RAFT_KINDS = ("depthwise", "ghost", "residual")
_RAFT_WIDTHS = (16, 32, 48, 64, 96, 128)
_RAFT_TRUNK = {"1": 64, "2": 96, "3": 128}
# As the paper uses them.
_RAFT_ITERATIONS = 10


def _raft_family() -> Family:
    genes = [_Gene("features.width", 256, (32, 64, 128, 256))]
    blocks = {f"{name}{i}": w for name in ("features", "context") for i, w in _RAFT_TRUNK.items()}
    for block, width in (blocks | {"context4": 128, "context5": 128}).items():
        for slot in (f"{block}a", f"{block}b"):
            genes += _layer_genes(slot, "residual", width, _RAFT_KINDS, _RAFT_WIDTHS)
    for name in ("features", "context"):
        genes += [_Gene(f"{name}.stem.width", 64, (16, 32, 64))]
        genes += [_Gene(f"{name}.stem.kernel", 7, (3, 5, 7))]
    genes += _layer_genes("head", "residual", 128, _RAFT_KINDS, _RAFT_WIDTHS)
    genes += [_Gene("gru.levels", 3, (1, 2, 3))]
    genes += [_Gene(f"gru.width{level}", 128, _RAFT_WIDTHS[1:]) for level in range(3)]
    return _family(genes, _describe_raft, Size(128, 64))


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
    return {
        "features": {
            "trunk": trunk("features", "instance"),
            "stride": 4,
            "kernel": 1,
            "width": genes["features.width"],
        },
        "context": {
            "trunk": trunk("context", "batch"),
            "layers": blocks("context", range(4, 3 + len(widths))),
        },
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
