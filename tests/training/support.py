"""Tiny recipes and batches that the training tests share."""

from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from edgestereo.network.checkpoint import load_checkpoint
from edgestereo.training import loop
from edgestereo.training.device_augmentation import CROP_MARGIN_PX
from edgestereo.training.ranks import Ranks
from edgestereo.training.recipe import load_recipe
from edgestereo.training.stereo import StereoTask
from tests.support import TINY_ARCHITECTURE

CPU, META = Ranks(torch.device("cpu")), Ranks(torch.device("meta"))


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    return "[" + ", ".join(map(toml, value)) + "]" if isinstance(value, list) else repr(value)


TINY_RECIPE = f"""
architecture = {toml(TINY_ARCHITECTURE)}
steps = 12
validations = 2
validation_scenes = 1
checkpoint_every_s = 0
phases = [
    {{width = 64, height = 64, batch = 2, max_disparity_px = 16}},
    {{width = 96, height = 64, batch = 1, max_disparity_px = 32}},
]
"""


def tiny_recipe(**changes):
    phase = {"width": 64, "height": 64, "batch": 2, "max_disparity_px": 16, "replays": 2}
    stated = {"steps": 7, "phases": [phase], "sources": [{"kind": "procedural"}]}
    stated |= {"validations": 1, "validation_scenes": 1, "checkpoint_every_s": 0}
    recipe = load_recipe("gpu", **stated | changes)
    return recipe.model_validate(recipe.model_dump() | {"architecture": TINY_ARCHITECTURE})


def train(recipe, folder, start_from=None, **options):
    task = StereoTask(recipe, start_from=start_from and load_checkpoint(start_from))
    return loop.train(task, recipe, folder, **options)


def weights(folder):
    return torch.cat(
        [x.flatten() for x in load_checkpoint(folder / "model.safetensors").network.parameters()]
    )


class Operations(TorchDispatchMode):
    """Counts them, and names those that take a tensor from the host."""

    def __init__(self):
        super().__init__()
        self.counts, self.from_host = Counter(), set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.counts[func.__name__] += not func.is_view
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        if any(each.is_cpu for each in tensors):
            self.from_host.add(func.__name__)
        return result


def striped_batch(count, height, width):
    """Bands of 8 rows, each with its own disparity, with waves that show a fraction of a pixel."""
    rows, columns = torch.arange(height + CROP_MARGIN_PX), torch.arange(width + CROP_MARGIN_PX)
    gt_disparity_px = (2.0 + rows // 8)[:, None].expand(-1, len(columns))
    phases = torch.tensor([0.0, 1, 2])
    views = [
        (120 + 60 * ((columns + shift_px)[..., None] * torch.pi / 8 + phases).sin()).round().byte()
        for shift_px in (0 * gt_disparity_px, gt_disparity_px)
    ]
    maps = gt_disparity_px[None], torch.zeros_like(gt_disparity_px, dtype=torch.bool)[None]
    return [torch.stack([each] * count) for each in (*views, *maps)]
