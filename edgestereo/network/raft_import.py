"""Importing checkpoints of the original RAFT-Stereo implementation."""

import logging
import pickle
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from edgestereo.errors import ModelError
from edgestereo.network.checkpoint import Checkpoint, build_network
from edgestereo.network.model import StereoNetwork
from edgestereo.network.presets import raft_stereo
from edgestereo.network.raft_options import RaftOptions
from edgestereo.network.spec import AllPairsSpec, ArchitectureSpec, Norm

log = logging.getLogger(__name__)

_MARKER_KEY = "cnet.conv1.weight"
_LEVELS = ("08", "16", "32")
_PUBLISHED_RADIUS = 4
_STAGE = "stages.0"
_BLOCK_PARTS = {
    "conv1": "first.0",
    "norm1": "first.1",
    "conv2": "second.0",
    "norm2": "second.1",
    "downsample.0": "shortcut.0",
    "downsample.1": "shortcut.1",
}
_UPDATE_PARTS = {
    "encoder.convc1": "update.scores.0",
    "encoder.convc2": "update.scores.2",
    "encoder.convf1": "update.flow.0",
    "encoder.convf2": "update.flow.2",
    "encoder.conv": "update.joint.0",
    "flow_head.conv1": "update.head.0",
    "flow_head.conv2": "update.head.2",
    "mask.0": "upsampler.mask.0",
    "mask.2": "upsampler.mask.2",
}
_GATES = {"convz": "update", "convr": "reset", "convq": "candidate"}
# The original stores the shortcut's norm twice, and coarse levels that it may never run.
_UNUSED_KEYS = re.compile(
    r"\.norm3\.|^(cnet\.(layer[45]|outputs(16|32))|update_block\.gru(16|32))\."
)


def import_raft_stereo(path: Path, options: RaftOptions | None = None) -> Checkpoint:
    """Read a .pth file, inferring its variant. Raise ModelError if it is not RAFT-Stereo's."""
    original = _read_state(path)
    try:
        spec = _architecture(original, options or RaftOptions(), path)
    except (KeyError, IndexError, ValueError) as cause:
        raise ModelError(
            f"{path} has RAFT-Stereo's encoder, but not the rest of a variant that can be "
            "imported: --n_downsample 2 or 3, 1 to 3 GRU levels down to stride 32, and up to "
            "4 correlation levels. Use a checkpoint of the unmodified network."
        ) from cause
    state = _convert_state(original, spec, path)
    return Checkpoint(build_network(StereoNetwork, spec, state, path))


def _read_state(path: Path) -> dict[str, Tensor]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as cause:
        raise ModelError(
            f"{path} is damaged, or holds more than tensors, and loading it could run code. "
            "Where it was made, save the weights alone: torch.save(model.state_dict(), path)."
        ) from cause
    # On damaged bytes, PyTorch's unpickler can raise any exception.
    except Exception as cause:
        raise ModelError(f"{path} is truncated or not a PyTorch file. Copy it again.") from cause
    if not (found := list(_state_dicts(stored))):
        raise ModelError(f"{path} holds no RAFT-Stereo weights. Check that it is the right file.")
    (name, state), *others = found
    if others:
        log.warning("%s holds %d networks. Taking the first, %r.", path, len(found), name)
    return state


def _state_dicts(stored: Any) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """Yield each state dict, at the top level or one below, without a prefix like `module.`."""
    if not isinstance(stored, Mapping):
        return
    for name, state in [("", stored), *stored.items()]:
        keys = [key for key in state if isinstance(key, str)] if isinstance(state, Mapping) else []
        for prefix in (key.removesuffix(_MARKER_KEY) for key in keys if key.endswith(_MARKER_KEY)):
            own = [key for key in keys if key.startswith(prefix) and torch.is_tensor(state[key])]
            yield f"{name} {prefix}".strip(), {key[len(prefix) :]: state[key] for key in own}


def _architecture(
    state: Mapping[str, Tensor], options: RaftOptions, path: Path
) -> ArchitectureSpec:
    level_count = sum(f"context_zqr_convs.{index}.weight" in state for index in range(3))
    shared = "fnet.conv1.weight" not in state
    stored_norm = _stored_norm(state)
    norm = options.context_norm or stored_norm or "instance"
    if norm not in ([stored_norm] if stored_norm else ["instance", "none"]):
        raise ModelError(f"{path} was not trained with {norm} norm. Leave --context-norm out.")
    slow_fast = shared if options.slow_fast is None else options.slow_fast
    volume = _volume(state["update_block.encoder.convc1.weight"].shape[1], options, path)
    assumed = []
    if options.slow_fast is None and level_count > 1:
        assumed.append("--slow-fast" if slow_fast else "--no-slow-fast")
    if options.context_norm is None and stored_norm is None:
        assumed.append(f"--context-norm {norm}")
    if options.corr_radius is None:
        assumed.append(f"--corr-radius {volume.radius}")
    if assumed:
        log.info(
            "%s does not record every option. Assuming %s, which `edgestereo export` can override.",
            *(path.name, " ".join(assumed)),
        )
    return raft_stereo(
        stride={9 * 4**2: 4, 9 * 8**2: 8}[len(state["update_block.mask.2.weight"])],  # type: ignore[arg-type]
        gru_widths=[len(state[f"update_block.gru{n}.convz.weight"]) for n in _LEVELS[:level_count]],
        shared_backbone=shared,
        slow_fast=slow_fast,
        context_norm=norm,
        volume=volume,
    )


def _stored_norm(state: Mapping[str, Tensor]) -> Norm | None:
    if "cnet.norm1.running_mean" in state:
        return "batch"
    return "group" if "cnet.norm1.weight" in state else None


def _volume(channels: int, options: RaftOptions, path: Path) -> AllPairsSpec:
    """Infer the pyramid from its look-up, which has levels * (2 * radius + 1) channels."""
    divisors = {r: channels // (2 * r + 1) for r in range(1, 17) if channels % (2 * r + 1) == 0}
    levels_by_radius = {radius: levels for radius, levels in divisors.items() if levels <= 4}
    radius = options.corr_radius or min(levels_by_radius, key=lambda r: abs(r - _PUBLISHED_RADIUS))
    if radius not in levels_by_radius:
        raise ModelError(
            f"The look-up in {path} has {channels} channels, which a radius of {radius} does not "
            f"give. Choose --corr-radius from {sorted(levels_by_radius)}."
        )
    return AllPairsSpec(levels=levels_by_radius[radius], radius=radius)


def _block_names(original: str, renamed: str) -> dict[str, str]:
    return {
        f"{original}.{source}": f"{renamed}.{target}" for source, target in _BLOCK_PARTS.items()
    }


def _stage_names(original: str, renamed: str, stages: range) -> dict[str, str]:
    blocks = [f"{original}.layer{stage}.{block}" for stage in stages for block in (0, 1)]
    return {
        k: v
        for i, block in enumerate(blocks)
        for k, v in _block_names(block, f"{renamed}.{i}").items()
    }


def _trunk_names(original: str, renamed: str) -> dict[str, str]:
    stem = {
        f"{original}.conv1": f"{renamed}.stem.layer.0",
        f"{original}.norm1": f"{renamed}.stem.layer.1",
    }
    return stem | _stage_names(original, f"{renamed}.layers", range(1, 4))


def _module_names(spec: ArchitectureSpec) -> dict[str, str]:
    if spec.context.trunk:
        names = _trunk_names("fnet", "features.trunk") | _trunk_names("cnet", "context.trunk")
        names["fnet.conv2"] = "features.output"
    else:
        names = _trunk_names("cnet", "features.trunk") | _block_names("conv2.0", "features.head.0")
        names["conv2.1"] = "features.output"
    level_count = len(spec.stages[0].levels)
    names |= _stage_names("cnet", "context.layers", range(4, 3 + level_count))
    names |= {
        f"update_block.{source}": f"{_STAGE}.{target}" for source, target in _UPDATE_PARTS.items()
    }
    for index, level in enumerate(_LEVELS[:level_count]):
        cell = f"{_STAGE}.gru.levels.{index}"
        names[f"context_zqr_convs.{index}"] = f"{cell}.biases"
        for source, target in _GATES.items():
            names[f"update_block.gru{level}.{source}"] = f"{cell}.{target}"
        for head, target in enumerate(("first_state", "bias_features")):
            source = f"cnet.outputs{level}.{head}"
            names |= _block_names(f"{source}.0", f"{cell}.{target}.0.0")
            names[source if level == "32" else f"{source}.1"] = f"{cell}.{target}.1"
    return names


def _convert_state(
    original: Mapping[str, Tensor], spec: ArchitectureSpec, path: Path
) -> dict[str, Tensor]:
    names = _module_names(spec)
    renamed: dict[str, Tensor] = {}
    for key, tensor in original.items():
        module, _, leaf = key.rpartition(".")
        if module not in names:
            if not _UNUSED_KEYS.search(key):
                raise ModelError(
                    f"{path} holds {key}, which RAFT-Stereo does not have. "
                    "Use a checkpoint of the unmodified network."
                )
        elif module.startswith("context_zqr_convs"):
            renamed |= {
                f"{names[module]}.{i}.{leaf}": part for i, part in enumerate(tensor.chunk(3))
            }
        else:
            # The head's second channel is a vertical flow, which the original sets to zero.
            horizontal_only = module == "update_block.flow_head.conv2"
            renamed[f"{names[module]}.{leaf}"] = tensor[:1] if horizontal_only else tensor
    return renamed
