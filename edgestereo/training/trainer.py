"""One optimisation step, and the network and optimiser state that resuming needs."""

import ctypes
import platform
from collections.abc import Sequence
from typing import Any

import cv2
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import AdamW, Optimizer

from edgestereo.training.fast.mode import native_kernels
from edgestereo.training.muon import Muon, StackedMuon
from edgestereo.training.packed import Rollback
from edgestereo.training.ranks import Ranks
from edgestereo.training.recipe import OptimizerRecipe, RunRecipe
from edgestereo.training.task import TrainingTask

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# M_TRIM_THRESHOLD and M_MMAP_THRESHOLD of mallopt(3). The second is at its limit.
_MALLOC_OPTIONS = {-1: 2**30, -3: 32 * 2**20}


def configure_process(threads: int | None) -> None:
    """Set threads, denormals and malloc for a process that only trains."""
    torch.set_num_threads(threads or min(torch.get_num_threads(), cv2.getNumberOfCPUs()))
    # Arithmetic on denormal gradients is many times slower, and changes nothing.
    torch.set_flush_denormal(True)
    # Scenes are too small to gain from OpenCV's threads, which do not survive a fork either.
    cv2.setNumThreads(0)
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each step returns its memory to the system, and page-faults it in again.
        for option, size_bytes in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size_bytes)


def fastest_precision(device: torch.device) -> str:
    """Choose a precision. Emulated bf16 is slower than FP32, so only native support counts."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def _make_optimizers(network: nn.Module, recipe: OptimizerRecipe) -> dict[str, Optimizer]:
    """Return the optimisers by name. AdamW is fused, since only that form obeys `found_inf`."""
    weights, rate = list(network.parameters()), recipe.learning_rate
    if recipe.kind == "adamw":
        betas = recipe.momentum, 0.999
        return {"adamw": AdamW(weights, rate, betas, weight_decay=recipe.weight_decay, fused=True)}
    vectors = [each for each in weights if each.ndim <= 1]
    muon = Muon if weights[0].is_cpu else StackedMuon
    return {
        "muon": muon([each for each in weights if each.ndim > 1], recipe),
        "adamw": AdamW(vectors, rate, betas=(0.9, 0.99), weight_decay=0, fused=True),
    }


class _Loss(nn.Module):
    """Prediction and loss as one module, because DDP hooks into a module's `forward`."""

    def __init__(self, task: TrainingTask, precision: str) -> None:
        super().__init__()
        self.network, self._task, self._precision = task.network, task, precision

    def forward(self, batch: Sequence[Tensor], phase: int) -> Tensor:
        device, dtype = batch[0].device, _DTYPES[self._precision]
        mixed = torch.autocast(device.type, dtype, self._precision != "fp32")
        with mixed, native_kernels(device, self._precision):
            prediction = self._task.predict(batch, phase)
        return self._task.loss(prediction, batch)


class Trainer:
    def __init__(self, task: TrainingTask, recipe: RunRecipe, ranks: Ranks) -> None:
        self._task, self._recipe, device = task, recipe, ranks.device
        self.network = task.network.to(device)
        automatic = recipe.precision == "auto"
        self.precision = fastest_precision(device) if automatic else recipe.precision
        self._loss: nn.Module = _Loss(task, self.precision)
        if ranks.world_size > 1:
            # Both settings allow unused weights, which a user's architecture may have.
            static = task.static_graph
            self._loss = DistributedDataParallel(
                self._loss, static_graph=static, find_unused_parameters=not static
            )
        self._optimizers = _make_optimizers(self.network, recipe.optimizer)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.precision == "fp16")
        self._norm_statistics = Rollback(self.network.buffers())

    def step(self, batch: Sequence[Tensor], progress: float) -> Tensor:
        """Train on one batch and return the loss. A non-finite gradient changes nothing.

        It never reads a value on the host, so a GPU keeps working while the next step is queued.
        """
        self.network.train()
        if progress >= self._recipe.freeze_batch_norm_at:
            for module in self.network.modules():
                if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
                    module.eval()
        self._norm_statistics.snapshot()
        loss: Tensor = self._loss(batch, self._task.phase_at(progress))
        self.network.zero_grad()
        torch.autograd.backward(self._scaler.scale(loss))
        for optimizer in self._optimizers.values():
            self._scaler.unscale_(optimizer)
        settings = self._recipe.optimizer
        norm = torch.nn.utils.clip_grad_norm_(self.network.parameters(), settings.max_gradient_norm)
        not_finite = ~norm.isfinite()
        for optimizer in self._optimizers.values():
            optimizer.param_groups[0]["lr"] = settings.learning_rate_at(progress)
            # This is how GradScaler tells a fused optimiser to skip a step.
            optimizer.found_inf = not_finite.float()  # type: ignore[attr-defined]
            optimizer.step()
        self._norm_statistics.restore_if(not_finite)
        self._scaler.update()
        return loss.detach()

    def close(self) -> None:
        """Release the DDP module, even if a traceback keeps this trainer alive."""
        del self._loss

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._stateful().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful().items():
            part.load_state_dict(state[name])

    def _stateful(self) -> dict[str, Any]:
        return {"network": self.network, **self._optimizers, "scaler": self._scaler}
