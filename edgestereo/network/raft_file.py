"""Finding RAFT-Stereo's weights, and the settings stored with them, in a user's checkpoint."""

import json
import logging
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from edgestereo.errors import InputError, ModelError
from edgestereo.formats.files import MAX_MODEL_MB, read_file
from edgestereo.network.checkpoint_file import safetensors_header
from edgestereo.network.torch_file import decode_torch_file

log = logging.getLogger(__name__)

State = dict[str, Tensor]
Settings = Mapping[str, list[object]]

_MARKER_KEY = "cnet.conv1.weight"
_STATISTICS = (".running_mean", ".running_var", ".num_batches_tracked")
_CONTAINERS, _MAX_DEPTH = (dict, list, tuple), 8
_UNNAMED = "top"
# As in the original's train_stereo.py.
_SETTINGS = (
    *("slow_fast_gru", "context_norm", "corr_radius", "corr_levels", "valid_iters"),
    *("shared_backbone", "n_downsample", "n_gru_layers"),
)


class RaftFile(NamedTuple):
    state: State  # under the original's keys, with no prefix
    settings: Settings  # each value that the file has for a flag of the original


def read_raft_file(path: Path, weights: str | None = None) -> RaftFile:
    """Read a file of `torch.save`, or a safetensors file.

    Args:
        weights: The name of one of its sets of weights. By default, the first.

    Raises:
        ModelError: The file is damaged, or holds no RAFT-Stereo weights.
        InputError: It has no set of that name, or has several and no first.
    """
    content = read_file(path, MAX_MODEL_MB, ModelError)
    header = safetensors_header(content)
    stored = (
        _decode_safetensors(content, header, path) if header else decode_torch_file(content, path)
    )
    sets: dict[str, State] = {}
    settings = defaultdict(list)
    for keys, fields in _mappings(stored):
        for prefix, state in _state_dicts(fields):
            parts = [*keys, *(each for each in prefix.split(".") if each not in ("", "module"))]
            name = ".".join(parts) or _UNNAMED
            sets[f"{name}.{len(sets)}" if name in sets else name] = state
        for name in _SETTINGS:
            if (value := _plain(fields.get(name))) is not None:
                settings[name].append(value)
    if not sets:
        raise ModelError(f"{path} holds no RAFT-Stereo weights. Check that it is the right file.")
    state = sets[_choose(list(sets), weights, path, ordered=not header)]
    _check_types(state, path)
    return RaftFile(_with_statistics(state, list(sets.values())), dict(settings))


def _decode_safetensors(content: bytes, header: Mapping[str, Any], path: Path) -> object:
    try:
        tensors = safetensors.torch.load(content)
    # It raises a KeyError for a type that PyTorch lacks.
    except (safetensors.SafetensorError, KeyError) as cause:
        raise ModelError(
            f"{path} is not a whole safetensors checkpoint ({cause}). Copy it again."
        ) from cause
    # Metadata is text: one setting under each key, or many as JSON.
    metadata = {key: _parsed(text) for key, text in (header.get("__metadata__") or {}).items()}
    return {**dict(sorted(tensors.items())), "__metadata__": metadata}


def _parsed(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    return text


def _mappings(stored: object) -> Iterator[tuple[tuple[str, ...], Mapping[Any, Any]]]:
    """Yield each dict, list and settings object as a mapping with its keys, outermost first."""
    queue: deque[tuple[tuple[str, ...], Any]] = deque()
    if isinstance(stored, _CONTAINERS):
        queue.append(((), stored))
    visited = set()
    while queue:
        keys, each = queue.popleft()
        # A pickle can hold cycles, and one object many times.
        if id(each) in visited or len(keys) > _MAX_DEPTH:
            continue
        visited.add(id(each))
        fields = each if isinstance(each, dict) else dict(enumerate(each))
        yield keys, (fields := fields or getattr(each, "__dict__", {}))
        queue.extend(
            ((*keys, str(key)), x) for key, x in fields.items() if isinstance(x, _CONTAINERS)
        )


def _plain(value: object) -> object:
    """Return a stored setting as a Python value. OmegaConf wraps each in a node."""
    value = getattr(value, "_val", value)
    if isinstance(value, Tensor):
        return value.item() if value.numel() == 1 and not value.is_meta else "a tensor"
    return _parsed(value) if isinstance(value, str) else value


def _state_dicts(fields: Mapping[Any, Any]) -> Iterator[tuple[str, State]]:
    """Yield each prefix that a whole network's keys have, such as `module.`, with its tensors."""
    # torch.compile adds its prefix wherever it is applied, also to a part of the network.
    tensors = {
        key.replace("_orig_mod.", ""): each
        for key, each in fields.items()
        if isinstance(key, str) and isinstance(each, Tensor)
    }
    prefixes = [key.removesuffix(_MARKER_KEY) for key in tensors if key.endswith(_MARKER_KEY)]
    for prefix in prefixes:
        inner = tuple(each for each in prefixes if each != prefix and each.startswith(prefix))
        own = (key for key in tensors if key.startswith(prefix) and not key.startswith(inner))
        state = {key.removeprefix(prefix): tensors[key] for key in own}
        # A shortcut's norm has two names, and a saver that drops duplicates keeps one.
        aliases = {key.replace(".norm3.", ".downsample.1."): each for key, each in state.items()}
        yield prefix, aliases | state


def _choose(names: list[str], weights: str | None, path: Path, *, ordered: bool) -> str:
    listed = ", ".join(names)
    remedy = f"To choose, add its name to the file's, as in {path.name}#{names[-1]}."
    if weights is not None:
        if weights not in names:
            raise InputError(f"{path} has no weights named {weights!r}. It has {listed}. {remedy}")
        return weights
    if len(names) > 1:
        several = f"{path} holds {len(names)} sets of weights: {listed}."
        if not ordered:
            raise InputError(f"{several} {remedy}")
        log.warning("%s Taking the first, %s. %s", several, names[0], remedy)
    return names[0]


def _check_types(state: State, path: Path) -> None:
    for key, each in state.items():
        # Integers and 8-bit floats would be cast to float32 without their scales.
        is_float = each.is_floating_point() and each.element_size() > 1
        is_dense = each.layout == torch.strided and not each.is_meta
        if not is_dense or (key.endswith((".weight", ".bias")) and not is_float):
            raise ModelError(
                f"{path} holds {key} as a quantised, sparse or empty tensor ({each.dtype}). "
                "Save the weights as float32, float16 or bfloat16."
            )


def _with_statistics(state: State, sets: list[State]) -> State:
    """An EMA often holds parameters alone, and runs with the batch norms of the trained set."""
    for source in [state, *sets]:
        if statistics := {key: each for key, each in source.items() if key.endswith(_STATISTICS)}:
            return state | statistics
    return state
