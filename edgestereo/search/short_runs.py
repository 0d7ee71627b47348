"""Short training runs, for comparing architectures or iteration counts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from edgestereo.formats.records import Record
from edgestereo.network.checkpoint import Checkpoint
from edgestereo.network.model import StereoNetwork
from edgestereo.network.spec import ArchitectureSpec
from edgestereo.search.settings import StudyOptions
from edgestereo.training.loop import Progress, train
from edgestereo.training.recipe import Recipe
from edgestereo.training.run_folder import RunState
from edgestereo.training.stereo import StereoTask


class Budget(Record):
    steps: int | None = None
    minutes: float | None = None

    def __str__(self) -> str:
        return f"{self.steps} steps" if self.steps else f"{self.minutes:g} minutes"


@dataclass(frozen=True)
class ShortRuns:
    """Runs that share a budget and a seed, and so see the same scenes in the same order."""

    options: StudyOptions
    budget: Budget
    report: Callable[[Progress], None]

    def train(
        self, name: str, spec: ArchitectureSpec, start_from: Checkpoint | None = None, **keys: Any
    ) -> tuple[StereoNetwork, RunState]:
        """Train in the folder `runs/name`, or resume there. `keys` are added to the recipe."""
        table = {"architecture": spec, "seed": self.options.seed, "validations": 1} | keys
        recipe = Recipe.model_validate(table | self.budget.model_dump())
        task, folder = StereoTask(recipe, start_from=start_from), self.options.output / "runs"
        state = train(task, recipe, folder / name, device=self.options.device, report=self.report)
        return task.network, state
