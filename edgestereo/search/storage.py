"""Storing Optuna studies, in a SQLite file or in a database that several machines share."""

from collections.abc import Iterable, Iterator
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
from edgestereo.search.settings import StudyOptions

STUDY_NAME = "study.db"
_SETTINGS_KEY = "settings"
_SQLITE_TIMEOUT_S = 120
_MAX_SHOWN_CHARACTERS = 200  # a whole architecture would bury the error message
Settings = TypeVar("Settings", bound=Record)


@contextmanager
def open_study(
    options: StudyOptions,
    name: str,
    settings: Settings,
    directions: list[Literal["minimize", "maximize"]],
    keep_stored: Iterable[str] = (),
) -> Iterator[tuple[optuna.Study, Settings]]:
    """Create a study or join an existing one, and yield it with its stored settings.

    Raises InputError if those differ from `settings`. A study does keep its own value of what the
    user did not choose: the fields in `keep_stored`, the device, and whatever `auto` selects.
    """
    folder, url = options.output, options.storage
    automatic = {"backend"} if options.precision else {"backend", "precision"}
    ignored: dict[str, Any] = dict.fromkeys(keep_stored, True)
    ignored["timing"] = {"device", *(automatic if options.backend == "auto" else ())}
    check_writable(folder / STUDY_NAME)
    folder.mkdir(parents=True, exist_ok=True)
    address = _address(folder, url)
    shown = address.set(query={}).render_as_string() if url else str(folder / STUDY_NAME)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        # Two workers that start together would both create the tables.
        with FileLock(folder / ".lock"):
            storage = _connect(address, shown)
            if url is None and {*optuna.get_all_study_names(storage)} - {name}:
                raise InputError(f"{folder} holds another study. Choose another folder.")
            study = optuna.create_study(
                storage=storage, study_name=name, directions=directions, load_if_exists=True
            )
            stored = _stored_settings(study, settings, ignored, shown)
        try:
            yield study, stored
        finally:
            storage.engine.dispose()
    except (SQLAlchemyError, StorageInternalError) as cause:
        reason = str(getattr(cause, "orig", None) or cause).strip().partition("\n")[0]
        raise InputError(
            f"Cannot use the study in {shown}: {reason}. Check that it is undamaged and can be "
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
        options = {"connect_args": {"timeout": _SQLITE_TIMEOUT_S}}
    try:
        return RDBStorage(address.render_as_string(hide_password=False), engine_kwargs=options)
    except ImportError as cause:
        missing = getattr(cause.__cause__, "name", None) or "driver"
        raise InputError(f"{shown} needs the package {missing}. Install it with pip.") from None


def _stored_settings(
    study: optuna.Study, settings: Settings, ignored: dict[str, Any], shown: str
) -> Settings:
    if _SETTINGS_KEY not in study.user_attrs:
        study.set_user_attr(_SETTINGS_KEY, settings.model_dump(mode="json"))
    stored = parse_stored(type(settings), study.user_attrs[_SETTINGS_KEY], Path(shown), InputError)
    old, new = (each.model_dump(exclude=ignored) for each in (stored, settings))
    if changed := {key: str(getattr(stored, key)) for key in new if old[key] != new[key]}:
        listed = "; ".join(
            f"{key} was {value if len(value) <= _MAX_SHOWN_CHARACTERS else 'different'}"
            for key, value in changed.items()
        )
        raise InputError(
            f"The study in {shown} has other settings: {listed}. "
            "Repeat its options to continue it, or choose another folder or database."
        )
    return stored
