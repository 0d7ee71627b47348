"""A training run, as a TOML file states it."""

import sys
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, field_validator, model_validator

from edgestereo.errors import InputError
from edgestereo.formats.files import read_text
from edgestereo.formats.records import Record, describe_problems
from edgestereo.network.presets import PRESETS
from edgestereo.network.spec import SIZE_MULTIPLE_PX, ArchitectureSpec

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

BUNDLED_RECIPES = {path.stem: path for path in sorted(Path(__file__).parent.glob("recipes/*.toml"))}
_MAX_RECIPE_MB = 1

Side = Annotated[int, Field(ge=64, le=2048, multiple_of=SIZE_MULTIPLE_PX)]
Weight = Annotated[float, Field(ge=0)]


class PhaseRecipe(Record):
    """A part of the run with one crop size. Shares are relative to their sum."""

    share: float = Field(1.0, gt=0)
    width: Side = 256
    height: Side = 128
    batch: int = Field(4, ge=1, le=1024)
    max_disparity_px: int = Field(96, ge=16, le=1024, multiple_of=16)
    too_near_share: float = Field(0.08, ge=0, le=1)


class OptimizerRecipe(Record):
    learning_rate: float = Field(4e-3, gt=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: Weight = 0.05
    warm_up_share: float = Field(0.05, gt=0, lt=1)
    max_gradient_norm: float = Field(1.0, gt=0)


class LossRecipe(Record):
    earlier_estimates: Weight = 0.3
    coarse_matching: Weight = 1.0
    fine_matching: Weight = 0.3
    confidence: Weight = 0.5
    too_far_cost: float = Field(2.5, ge=1)


class Recipe(Record):
    architecture: ArchitectureSpec
    seed: int = Field(0, ge=0, lt=2**32)
    steps: int | None = Field(None, ge=1)
    minutes: float | None = Field(None, gt=0)
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    validations: int = Field(10, ge=1)
    validation_scenes: int = Field(48, ge=1, le=10_000)
    checkpoint_every_s: float = Field(60, ge=0)
    phases: tuple[PhaseRecipe, ...] = Field((PhaseRecipe(),), min_length=1)
    optimizer: OptimizerRecipe = OptimizerRecipe()
    loss: LossRecipe = LossRecipe()

    @field_validator("architecture", mode="before")
    @classmethod
    def _look_up_preset(cls, value: Any) -> Any:
        if isinstance(value, str) and value not in PRESETS:
            raise ValueError(f"{value!r} is not one of the presets {', '.join(PRESETS)}")
        return PRESETS[value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_budget(self) -> "Recipe":
        if (self.steps is None) == (self.minutes is None):
            raise ValueError("give either steps or minutes as the budget")
        return self

    def progress(self, steps: int, seconds: float) -> float:
        """The share of the budget that is spent."""
        return steps / self.steps if self.steps else seconds / (60 * (self.minutes or 0))

    def phase_at(self, progress: float) -> PhaseRecipe:
        ends = list(accumulate(phase.share for phase in self.phases))
        return self.phases[sum(progress * ends[-1] >= end for end in ends[:-1])]


def load_recipe(source: str | Path, **overrides: float | None) -> Recipe:
    """Read a TOML file or a bundled recipe. An overriding budget replaces the file's."""
    path = BUNDLED_RECIPES.get(str(source), Path(source))
    if not path.exists():
        raise InputError(
            f"There is no recipe {source}. Give a TOML file or one of {', '.join(BUNDLED_RECIPES)}."
        )
    given: dict[str, float | None]
    given = {key: value for key, value in overrides.items() if value is not None}
    if given.keys() & {"steps", "minutes"}:
        given = {"steps": None, "minutes": None} | given
    try:
        return Recipe.model_validate(tomllib.loads(read_text(path, _MAX_RECIPE_MB)) | given)
    except tomllib.TOMLDecodeError as cause:
        raise InputError(f"{path} is not valid TOML: {cause}. Correct that line.") from cause
    except ValidationError as cause:
        raise InputError(f"Correct the recipe {path}: {describe_problems(cause)}.") from cause
