"""Brief training runs, from which networks and iteration counts are compared."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from edgestereo.formats.records import Record
from edgestereo.network.checkpoint import Checkpoint
from edgestereo.network.spec import ArchitectureSpec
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
    """All have one seed, and so the same scenes in the same order."""

    folder: Path
    budget: Budget
    seed: int
    device: str = "auto"
    report: Callable[[Progress], None] = lambda _: None

    def train(
        self,
        name: str,
        spec: ArchitectureSpec,
        start_from: Checkpoint | None = None,
        **changes: object,
    ) -> RunState:
        """A run that is in the folder already is resumed, or only read."""
        stated = {"architecture": spec, "seed": self.seed, "validations": 1} | changes
        recipe = Recipe.model_validate(stated | self.budget.model_dump())
        task = StereoTask(recipe, start_from=start_from)
        return train(task, recipe, self.folder / name, device=self.device, report=self.report)
