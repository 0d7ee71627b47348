"""A task's network with its optimisers: one step, and the state that a resume needs."""

import ctypes
import platform
from collections.abc import Sequence
from typing import Any

import cv2
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from edgestereo.training.fast.mode import fast_forms
from edgestereo.training.optimizers import learning_rate_at, make_optimizers
from edgestereo.training.packed import Undo
from edgestereo.training.ranks import Ranks
from edgestereo.training.recipe import RunRecipe
from edgestereo.training.task import TrainingTask

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_BATCH_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d)
# M_TRIM_THRESHOLD and M_MMAP_THRESHOLD of mallopt(3). The second is at its limit.
_MALLOC_OPTIONS = {-1: 2**30, -3: 32 * 2**20}


def tune_process(threads: int | None) -> None:
    """Settings for a process that does nothing but train."""
    torch.set_num_threads(threads or min(torch.get_num_threads(), cv2.getNumberOfCPUs()))
    # Arithmetic on denormal gradients is many times slower, and changes nothing.
    torch.set_flush_denormal(True)
    # Scenes are too small to gain from threads, and OpenCV's do not survive a fork.
    cv2.setNumThreads(0)
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each step gives its maps back to the system, and faults their pages in again.
        for option, size_bytes in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size_bytes)


def fastest_precision(device: torch.device) -> str:
    """Emulated bf16 is several times slower than FP32, so only native support counts."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


class _Loss(nn.Module):
    """DDP watches a module's `forward`, so the whole way to the loss is made into one."""

    def __init__(self, task: TrainingTask, precision: str) -> None:
        super().__init__()
        self.network, self._lesson, self._precision = task.network, task, precision

    def forward(self, batch: Sequence[Tensor], phase: int) -> Tensor:
        device, dtype = batch[0].device, _DTYPES[self._precision]
        mixed = torch.autocast(device.type, dtype, self._precision != "fp32")
        with mixed, fast_forms(device, self._precision):
            prediction = self._lesson.predict(batch, phase)
        return self._lesson.loss(prediction, batch)


class Trainer:
    def __init__(self, task: TrainingTask, recipe: RunRecipe, ranks: Ranks) -> None:
        self._lesson, self._recipe, device = task, recipe, ranks.device
        self.network = task.network.to(device)
        self.precision = (
            fastest_precision(device) if recipe.precision == "auto" else recipe.precision
        )
        self._loss: nn.Module = _Loss(task, self.precision)
        if ranks.count > 1:
            # Either way some weights may go unused, as they can in a user's architecture.
            static = task.static_graph
            self._loss = DistributedDataParallel(
                self._loss, static_graph=static, find_unused_parameters=not static
            )
        self._optimizers = make_optimizers(self.network, recipe.optimizer)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.precision == "fp16")
        self._statistics = Undo(self.network.buffers())

    def step(self, batch: Sequence[Tensor], progress: float) -> Tensor:
        """Returns the loss. A step whose gradient is not finite changes nothing.

        It reads no value on the host, so a GPU works on while the next step is launched.
        """
        self._set_training_mode(progress)
        self._statistics.remember()
        loss: Tensor = self._loss(batch, self._lesson.phase_at(progress))
        self.network.zero_grad()
        torch.autograd.backward(self._scaler.scale(loss))
        for optimizer in self._optimizers.values():
            self._scaler.unscale_(optimizer)
        settings = self._recipe.optimizer
        norm = torch.nn.utils.clip_grad_norm_(self.network.parameters(), settings.max_gradient_norm)
        unsound = ~norm.isfinite()
        for optimizer in self._optimizers.values():
            optimizer.param_groups[0]["lr"] = learning_rate_at(progress, settings)
            # This is how GradScaler tells a fused optimiser to skip a step.
            optimizer.found_inf = unsound.float()  # type: ignore[attr-defined]
            optimizer.step()
        self._statistics.restore_if(unsound)
        self._scaler.update()
        return loss.detach()

    def close(self) -> None:
        """Lets go of the other ranks, even if a traceback keeps this trainer alive."""
        del self._loss

    def _set_training_mode(self, progress: float) -> None:
        self.network.train()
        if progress >= self._recipe.freeze_batch_norm_at:
            for module in self.network.modules():
                if isinstance(module, _BATCH_NORMS):
                    module.eval()

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, **self._optimizers, "scaler": self._scaler}
