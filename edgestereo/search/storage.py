"""Optuna studies in a folder's own file, or in a database that several machines reach."""

from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

import optuna
from filelock import FileLock
from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from edgestereo.errors import InputError
from edgestereo.formats.files import check_writable
from edgestereo.formats.records import Record, parse_stored

STUDY_NAME = "study.db"
_SETTINGS_KEY = "settings"
_SQLITE_PATIENCE_S = 120
_LONGEST_SHOWN = 200  # characters; a whole architecture would bury the message
Settings = TypeVar("Settings", bound=Record)


@contextmanager
def open_study(
    folder: Path,
    url: str | None,
    name: str,
    settings: Settings,
    directions: list[Literal["minimize", "maximize"]],
    may_differ: Set[str] = frozenset(),
) -> Iterator[tuple[optuna.Study, Settings]]:
    """Makes the study, or joins one that has the same settings. Gives those that it stores.

    The settings in `may_differ` are a release's choices, in which a study keeps its own.
    """
    check_writable(folder / STUDY_NAME)
    folder.mkdir(parents=True, exist_ok=True)
    address = _address(folder, url)
    shown = address.set(query={}).render_as_string() if url else str(folder / STUDY_NAME)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        # Two workers that start together would both make the tables.
        with FileLock(folder / ".lock"):
            storage = _connect(address, shown)
            if url is None and {*optuna.get_all_study_names(storage)} - {name}:
                raise InputError(f"{folder} holds another study. Choose another folder.")
            study = optuna.create_study(
                storage=storage,
                study_name=name,
                directions=directions,
                load_if_exists=True,
            )
            stored = _agree(study, settings, may_differ, shown)
        try:
            yield study, stored
        finally:
            storage.engine.dispose()
    except (SQLAlchemyError, StorageInternalError) as cause:
        reason = str(getattr(cause, "orig", None) or cause).strip().partition("\n")[0]
        raise InputError(
            f"Cannot use the study in {shown}: {reason}. Check that it is whole and can be "
            "reached, then repeat the command."
        ) from None


def _address(folder: Path, url: str | None) -> URL:
    if url is None:
        return URL.create("sqlite", database=str((folder / STUDY_NAME).absolute()))
    try:
        return make_url(url)
    except (ArgumentError, ValueError):
        raise InputError(
            "The storage is not a database URL. Give one like postgresql://USER@HOST/DATABASE."
        ) from None


def _connect(address: URL, shown: str) -> RDBStorage:
    options: dict[str, Any] = {"pool_pre_ping": True}
    if address.get_backend_name() == "sqlite":
        options = {"connect_args": {"timeout": _SQLITE_PATIENCE_S}}
    try:
        return RDBStorage(address.render_as_string(hide_password=False), engine_kwargs=options)
    except ImportError as cause:
        missing = getattr(cause.__cause__, "name", None) or "driver"
        raise InputError(f"{shown} needs the package {missing}. Install it with pip.") from None


def _agree(study: optuna.Study, settings: Settings, may_differ: Set[str], shown: str) -> Settings:
    if _SETTINGS_KEY not in study.user_attrs:
        study.set_user_attr(_SETTINGS_KEY, settings.model_dump(mode="json"))
    stored = parse_stored(type(settings), study.user_attrs[_SETTINGS_KEY], Path(shown), InputError)
    # Any device may read a study, or train its candidates. `check_device` guards the timings.
    timing = getattr(settings, "timing", None)
    free = {"timing": {"device", *(timing.left_open if timing else ())}}
    then, now = (each.model_dump(exclude=free) for each in (stored, settings))
    if changed := [
        _as_it_was(stored, key) for key in now if key not in may_differ and then[key] != now[key]
    ]:
        raise InputError(
            f"The study in {shown} has other settings: {'; '.join(changed)}. "
            "Repeat its options to go on with it, or choose another folder or database."
        )
    return stored


def _as_it_was(stored: Record, key: str) -> str:
    value = str(getattr(stored, key))
    return f"{key} was {value}" if len(value) <= _LONGEST_SHOWN else f"{key} was another"
