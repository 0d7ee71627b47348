"""A run goes on as it started, whatever a later release means by the names in its command."""

import logging
from pathlib import Path
from typing import Any

from edgestereo.formats.records import parse_typed
from edgestereo.formats.settings import read_toml
from edgestereo.models.bundled import BUNDLED_MODELS
from edgestereo.network.checkpoint import Checkpoint, RetrievalCheckpoint, load_any_checkpoint
from edgestereo.training.recipe import Recipe, find_architecture, load_recipe, with_overrides
from edgestereo.training.run_folder import MODEL_NAME, load_state

log = logging.getLogger(__name__)


def stored_model(folder: Path) -> Checkpoint | RetrievalCheckpoint | None:
    """The network of the run in a folder, which has the architecture that its state needs."""
    started = load_state(folder) is not None and (folder / MODEL_NAME).exists()
    return load_any_checkpoint(folder / MODEL_NAME) if started else None


def recipe_for_run(
    source: str, folder: Path, architecture: str | None = None, **overrides: Any
) -> Recipe:
    """`load_recipe`, but a run in the folder keeps what bundled names stood for when it started.

    What the user wrote in a file or as an option is kept too, so that the trainer refuses a change.
    """
    if (state := load_state(folder)) is None:
        return load_recipe(source, architecture, **overrides)
    stored, path = state.recipe, Path(source)
    if path.suffix.lower() == ".json":
        architecture = architecture or source
    elif path.suffix or path.is_file():
        recipe = load_recipe(source, architecture, **overrides)
        if (architecture or read_toml(path).get("architecture")) not in BUNDLED_MODELS:
            return recipe
        stored = recipe.model_dump() | {"architecture": stored.get("architecture")}
    if architecture not in (None, *BUNDLED_MODELS):
        stored = stored | {"architecture": find_architecture(str(architecture)).architecture}
    log.info("%s holds a run, which keeps its own recipe and architecture.", folder)
    return parse_typed(Recipe, with_overrides(stored, overrides), f"the run in {folder}")
