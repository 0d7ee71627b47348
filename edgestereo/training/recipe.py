"""Training recipes: the TOML files whose keys docs/training.md lists."""

from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from edgestereo.data.datasets.training_sets import TRAINING_SETS
from edgestereo.data.synthetic.rendered_scenes import FIRST_SCENES, MAX_POOL
from edgestereo.errors import InputError
from edgestereo.formats.records import Record, parse_typed
from edgestereo.formats.settings import read_toml
from edgestereo.network.architecture_file import ArchitectureFile, read_architecture_file
from edgestereo.network.presets import PRESETS
from edgestereo.network.spec import ArchitectureSpec, Iterations

BUNDLED_RECIPES = {path.stem: path for path in sorted(Path(__file__).parent.glob("recipes/*.toml"))}
PROCEDURAL, RENDERED, PAIRS = "procedural", "rendered", "pairs"

Side = Annotated[int, Field(ge=64, le=2048, multiple_of=16)]
Weight = Annotated[float, Field(ge=0)]


class OptimizerRecipe(Record):
    kind: Literal["muon", "adamw"] = "muon"
    learning_rate: float = Field(4e-3, gt=0)
    schedule: Literal["linear", "constant"] = "linear"
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: Weight = 0.05
    warm_up_share: float = Field(0.05, gt=0, lt=1)
    decay_share: float | None = Field(None, gt=0, le=1)  # None decays right after the warm-up
    max_gradient_norm: float = Field(1.0, gt=0)

    def learning_rate_at(self, progress: float) -> float:
        """Return the rate at a fraction of the budget: linear warm-up, plateau, linear decay."""
        if self.schedule == "constant":
            return self.learning_rate
        rise = 0.02 + progress / self.warm_up_share
        fall = (1 - progress) / (self.decay_share or 1 - self.warm_up_share)
        return self.learning_rate * max(0.0, min(rise, fall, 1.0))


class RunRecipe(Record):
    """The settings that the training loop needs for any network."""

    seed: int = Field(0, ge=0, lt=2**32)
    steps: int | None = Field(None, ge=1)
    minutes: float | None = Field(None, gt=0)
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    validations: int = Field(10, ge=1)
    checkpoint_every_s: float = Field(60, ge=0)
    freeze_batch_norm_at: float = Field(1.0, ge=0, le=1)  # a fraction of the budget
    optimizer: OptimizerRecipe = OptimizerRecipe()

    @model_validator(mode="after")
    def _check_budget(self) -> "RunRecipe":
        if (self.steps is None) == (self.minutes is None):
            raise ValueError("give either steps or minutes as the budget")
        return self

    def progress(self, steps: int, seconds: float) -> float:
        """Return the fraction of the budget that is spent."""
        return min(1, steps / self.steps if self.steps else seconds / (60 * (self.minutes or 0)))


class PhaseRecipe(Record):
    """A part of the run with one crop size. `share` is relative to the sum over all phases."""

    share: float = Field(1.0, gt=0)
    width: Side = 256
    height: Side = 128
    batch: int = Field(4, ge=1, le=1024)
    replays: int = Field(1, ge=1, le=64)  # steps that reuse each loaded batch
    max_disparity_px: int = Field(96, ge=16, le=1024, multiple_of=16)
    too_near_share: float = Field(0.08, ge=0, le=1)


class SourceRecipe(Record):
    kind: str
    path: str = "."
    weight: float = Field(1.0, gt=0)
    hazard_share: float = Field(0.0, ge=0, le=1)
    near_board_share: float = Field(0.0, ge=0, le=1)
    scene_seed: int = Field(0, ge=0, lt=2**32)
    first_scenes: int = Field(FIRST_SCENES, ge=1, le=MAX_POOL)

    @field_validator("kind")
    @classmethod
    def _check_kind(cls, kind: str) -> str:
        if kind not in (kinds := [PROCEDURAL, *TRAINING_SETS, RENDERED]):
            raise ValueError(f"{kind!r} is not one of {', '.join(kinds)}")
        return kind

    @model_validator(mode="after")
    def _check_keys(self) -> "SourceRecipe":
        if self.hazard_share and self.kind not in (PROCEDURAL, RENDERED):
            raise ValueError(f"only {PROCEDURAL} and {RENDERED} scenes take a hazard_share")
        if self.near_board_share and self.kind != PROCEDURAL:
            raise ValueError(f"only {PROCEDURAL} scenes take a near_board_share")
        if (self.scene_seed or self.first_scenes != FIRST_SCENES) and self.kind != RENDERED:
            raise ValueError(f"only {RENDERED} scenes take a scene_seed or first_scenes")
        return self


class LossRecipe(Record):
    kind: Literal["log", "sequence"] = "log"
    earlier_estimates: Weight = 0.3
    coarse_matching: Weight = 1.0
    fine_matching: Weight = 0.3
    confidence: Weight = 0.5
    too_near: Weight = 1.0
    too_far_cost: float = Field(2.5, ge=1)
    too_far_doubt: float = Field(1.0, ge=1)
    no_distance_doubt: float = Field(1.0, ge=1)


class Recipe(RunRecipe):
    architecture: ArchitectureSpec | None = None  # None takes that of `start_from`
    start_from: str | None = None  # a bundled model, or a path relative to the recipe
    teacher: str | None = None  # named in the same way; it labels the `pairs` sources
    teacher_pairs: int = Field(1000, ge=2, le=100_000)  # the most that it labels in one folder
    iterations: tuple[Iterations, ...] | None = Field(None, min_length=1)
    validation_data: str | None = None
    validation_scenes: int = Field(48, ge=1, le=10_000)
    phases: tuple[PhaseRecipe, ...] = Field((PhaseRecipe(),), min_length=1)
    sources: tuple[SourceRecipe, ...] = Field((SourceRecipe(kind=PROCEDURAL),), min_length=1)
    loss: LossRecipe = LossRecipe()

    @field_validator("iterations", mode="before")
    @classmethod
    def _wrap_single_count(cls, value: Any) -> Any:
        return [value] if isinstance(value, int) else value

    def phase_at(self, progress: float) -> int:
        ends = list(accumulate(phase.share for phase in self.phases))
        return sum(progress * ends[-1] >= end for end in ends[:-1])


def find_architecture(source: str, folder: Path = Path()) -> ArchitectureFile:
    if source in PRESETS:
        return ArchitectureFile(architecture=PRESETS[source])
    if not source.lower().endswith(".json"):
        raise InputError(
            f"The architecture {source!r} is not one of the presets {', '.join(PRESETS)}. "
            "Give one of them, or a search's best.json."
        )
    return read_architecture_file(folder / source)


def find_recipe(source: str | Path, bundled: dict[str, Path]) -> Path:
    if not (path := bundled.get(str(source), Path(source))).exists():
        raise InputError(
            f"There is no recipe {source}. Give a TOML file or one of {', '.join(bundled)}."
        )
    return path


def with_overrides(table: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Apply the overrides that are not None. A budget replaces the table's, in either unit."""
    given = {key: value for key, value in overrides.items() if value is not None}
    budget = {"steps": None, "minutes": None} if given.keys() & {"steps", "minutes"} else {}
    return table | budget | given


def load_recipe(source: str | Path, architecture: str | None = None, **overrides: Any) -> Recipe:
    """Read a TOML file or a bundled recipe. An architecture file selects the procedural recipe.

    `architecture` and `overrides` replace the file's keys. An InputError names any wrong key.
    """
    if Path(source).suffix.lower() == ".json":
        source, architecture = PROCEDURAL, architecture or str(source)
    path = find_recipe(source, BUNDLED_RECIPES)
    table = read_toml(path)
    if architecture not in (None, table.get("architecture")):
        table.pop("start_from", None)
    if isinstance(name := architecture or table.get("architecture"), str):
        found = find_architecture(name, Path() if architecture else path.parent)
        table = {"iterations": found.training_iterations} | table
        table["architecture"] = found.architecture
    return parse_typed(Recipe, with_overrides(table, overrides), f"the recipe {path}")
