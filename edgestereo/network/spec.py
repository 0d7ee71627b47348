"""Architecture specs: frozen data that is stored with every set of weights. It needs no torch."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from operator import mul
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, model_validator

from edgestereo.formats.records import Record

SIZE_MULTIPLE_PX = 32
MIN_SIDE_PX = 64
MAX_ITERATIONS = 256


def _odd(kernel: int) -> int:
    if kernel % 2 == 0:
        raise ValueError("a kernel size must be odd")
    return kernel


Width = Annotated[int, Field(ge=2, le=1024)]
Kernel = Annotated[int, Field(ge=1, le=9), AfterValidator(_odd)]
Radius = Annotated[int, Field(ge=1, le=16)]
Iterations = Annotated[int, Field(ge=1, le=MAX_ITERATIONS)]
Norm = Literal["batch", "group", "instance", "none"]


class LayerSpec(Record):
    kind: Literal["conv", "residual", "depthwise", "ghost"]
    width: Width
    kernel: Kernel = 3
    stride: Literal[1, 2] = 1


class PlainStemSpec(Record):
    kind: Literal["plain"] = "plain"
    width: Width
    kernel: Kernel = 7
    stride: Literal[1, 2] = 1


class ContrastStemSpec(Record):
    """A stride-4 stem that normalises contrast, so dark regions match as well as bright ones."""

    kind: Literal["contrast"] = "contrast"
    width: Width
    stride: Literal[4] = 4


class TrunkSpec(Record):
    stem: PlainStemSpec | ContrastStemSpec = Field(discriminator="kind")
    layers: tuple[LayerSpec, ...]
    norm: Norm = "batch"

    def widths_by_stride(self, further: tuple[LayerSpec, ...] = ()) -> dict[int, int]:
        """Return the last output's width at each stride, with `further` layers appended."""
        steps: list[PlainStemSpec | ContrastStemSpec | LayerSpec] = [self.stem]
        steps += self.layers + further
        strides = accumulate((step.stride for step in steps), mul)
        return {stride: step.width for stride, step in zip(strides, steps, strict=True)}


class FeatureSpec(Record):
    """The feature encoder. Trunk outputs coarser than `stride` are upsampled and added to it."""

    trunk: TrunkSpec
    stride: Literal[4, 8]
    head_layers: tuple[LayerSpec, ...] = ()
    head_norm: Norm = "instance"
    kernel: Kernel
    width: Width


class ContextSpec(Record):
    """The left view's context encoder. Without a trunk, it shares the feature encoder's."""

    trunk: TrunkSpec | None = None
    layers: tuple[LayerSpec, ...] = ()
    norm: Norm = "batch"
    add_back_to_stride: int | None = None


class AllPairsSpec(Record):
    """RAFT-Stereo's cost volume: every left cell against every right cell of its row."""

    kind: Literal["all-pairs"] = "all-pairs"
    levels: int = Field(4, ge=1, le=4)
    radius: Radius = 4


class BandSpec(Record):
    """A cost volume of cosines up to a maximum disparity, aggregated at twice its stride."""

    kind: Literal["band"] = "band"
    max_disparity_px: int = Field(192, ge=16, le=1024, multiple_of=16)
    attention_width: Width = 16
    mixed_radius: Radius = 4
    raw_radius: Radius = 2
    occlusion_radius: Radius = 1
    fine_radius: Radius = 2


class DeepStartSpec(Record):
    """RAFT-Stereo's two heads for a GRU level: its first hidden state and its gate biases."""

    kind: Literal["deep"] = "deep"
    layers: tuple[LayerSpec, ...] = ()
    norm: Norm = "batch"


class PointwiseStartSpec(Record):
    kind: Literal["pointwise"] = "pointwise"


class GruLevelSpec(Record):
    width: Width
    start: DeepStartSpec | PointwiseStartSpec = Field(PointwiseStartSpec(), discriminator="kind")
    gate_kernel: Kernel = 1
    candidate_kernel: Kernel = 3


class ResidualUpdateSpec(Record):
    """RAFT-Stereo's motion encoder and head: each iteration adds a residual."""

    kind: Literal["residual"] = "residual"
    width: int = Field(128, ge=8, le=1024)
    head_width: Width = 256


class PropagationUpdateSpec(Record):
    """Each iteration takes a soft choice of a cell's or a neighbour's value, plus a residual."""

    kind: Literal["propagation"] = "propagation"
    width: Width
    distances: tuple[Radius, ...] = Field(min_length=1, max_length=2)
    head_kernel: Kernel = 3


class SoftmaxUpsamplerSpec(Record):
    """RAFT-Stereo's convex upsampling."""

    kind: Literal["softmax"] = "softmax"
    width: Width = 256


class GatedUpsamplerSpec(Record):
    """Convex upsampling with sigmoid weights, which also reads the context."""

    kind: Literal["gated"] = "gated"
    width: Width
    kernel: Kernel = 1
    neighbours: Literal[4, 8] = 8


class StageSpec(Record):
    """GRU iterations at one stride. Levels run from fine to coarse, doubling the stride."""

    stride: Literal[4, 8, 16]
    iterations: Iterations
    levels: tuple[GruLevelSpec, ...] = Field(min_length=1, max_length=3)
    schedule: Literal["even", "slow-fast"] = "even"
    enlarge: Literal["nearest", "aligned-bilinear"] = "nearest"
    update: ResidualUpdateSpec | PropagationUpdateSpec = Field(discriminator="kind")
    upsampler: SoftmaxUpsamplerSpec | GatedUpsamplerSpec = Field(discriminator="kind")

    @property
    def level_strides(self) -> list[int]:
        return [self.stride << level for level in range(len(self.levels))]


class ConfidenceSpec(Record):
    """A confidence head that reads only the last stage's state."""

    width: Width = 32


class EvidenceConfidenceSpec(Record):
    """A head for confidence and the too-near map that also reads the photometric residual.

    The `surround` layers run on the first stage's state, and widen the receptive field.
    """

    width: Width
    surround: tuple[LayerSpec, ...] = Field(min_length=1)


class ArchitectureSpec(Record):
    features: FeatureSpec
    context: ContextSpec
    volume: AllPairsSpec | BandSpec = Field(discriminator="kind")
    stages: tuple[StageSpec, ...] = Field(min_length=1, max_length=2)
    confidence: ConfidenceSpec | EvidenceConfidenceSpec | None = None

    @property
    def context_widths(self) -> dict[int, int]:
        return (self.context.trunk or self.features.trunk).widths_by_stride(self.context.layers)

    @property
    def max_disparity_px(self) -> int | None:
        return self.volume.max_disparity_px if isinstance(self.volume, BandSpec) else None

    @property
    def output_names(self) -> list[str]:
        if isinstance(self.confidence, EvidenceConfidenceSpec):
            return ["disparity", "confidence", "too_near"]
        return ["disparity", "confidence"] if self.confidence else ["disparity"]

    @property
    def iterations(self) -> int:
        """The first stage's count, which is what `--iters` sets."""
        return self.stages[0].iterations

    def stage_iterations(self, iterations: int | Sequence[int] | None = None) -> list[int]:
        """Return each stage's count. Given only the first, scale the others in proportion."""
        counts = iterations if isinstance(iterations, Sequence) else [iterations or self.iterations]
        if len(counts) == len(self.stages):
            return list(counts)
        ratio = counts[0] / self.iterations
        return [max(1, int(stage.iterations * ratio + 0.5)) for stage in self.stages]

    def with_iterations(self, iterations: int | Sequence[int]) -> "ArchitectureSpec":
        counts = zip(self.stages, self.stage_iterations(iterations), strict=True)
        stages = tuple(stage.model_copy(update={"iterations": count}) for stage, count in counts)
        return self.model_copy(update={"stages": stages})

    @model_validator(mode="after")
    def _check_strides(self) -> "ArchitectureSpec":
        stride = self.features.stride
        feature_strides = self.features.trunk.widths_by_stride()
        if stride not in feature_strides:
            raise ValueError(f"the features' trunk has no output at stride {stride}")
        if max(*feature_strides, *self.context_widths) > SIZE_MULTIPLE_PX:
            raise ValueError(f"no layer may go past stride {SIZE_MULTIPLE_PX}")
        heads = [self.features.head_layers] + [
            level.start.layers
            for stage in self.stages
            for level in stage.levels
            if isinstance(level.start, DeepStartSpec)
        ]
        if any(layer.stride != 1 for head in heads for layer in head):
            raise ValueError("the layers of a head must have stride 1")
        offered = [2 * stride, stride] if isinstance(self.volume, BandSpec) else [stride]
        strides = [stage.stride for stage in self.stages]
        if strides != offered[: len(strides)]:
            raise ValueError(f"this cost volume needs stages at strides {offered}, not {strides}")
        needed = {each for stage in self.stages for each in stage.level_strides}
        needed |= {self.context.add_back_to_stride or stride}
        if missing := sorted(needed - set(self.context_widths)):
            raise ValueError(f"the context has no output at stride {missing[0]}")
        if isinstance(self.confidence, EvidenceConfidenceSpec):
            if strides != [8, 4]:
                raise ValueError("this confidence head needs stages at strides 8 and 4")
            layers = self.confidence.surround
            if (layers[0].kind, layers[0].stride) != ("conv", 1):
                raise ValueError("the surround must start with a conv of stride 1")
            if 8 * prod(each.stride for each in layers) > SIZE_MULTIPLE_PX:
                raise ValueError(f"no layer may go past stride {SIZE_MULTIPLE_PX}")
        return self
