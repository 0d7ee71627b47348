"""A network with its optimisers: one step, one validation, and the state that a resume needs."""

from typing import Any

import cv2
import torch

from edgestereo.data.metrics import Errors, mean_errors, measure_errors
from edgestereo.data.scenes import ProceduralScenes
from edgestereo.errors import BackendError
from edgestereo.formats.arrays import Size
from edgestereo.network.band import BandMatcher
from edgestereo.network.model import StereoNetwork, stack_views
from edgestereo.training.batches import Batch, make_batch
from edgestereo.training.losses import compute_losses
from edgestereo.training.optimizers import learning_rate_at, make_optimizers
from edgestereo.training.recipe import Recipe

VALIDATION_BAD_PX = 2.0
# Above every seed that a recipe may have, so these scenes and textures are never trained on.
_VALIDATION_SEED = 2**32
_VALIDATION_SIZE, _VALIDATION_RANGE_PX = Size(384, 192), 96
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def pick_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise BackendError("This PyTorch sees no CUDA GPU. Install a CUDA build, or use the CPU.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def tune_process(threads: int | None) -> None:
    """Settings for a process that does nothing but train."""
    torch.set_num_threads(threads or min(torch.get_num_threads(), cv2.getNumberOfCPUs()))
    # Arithmetic on denormal gradients is many times slower, and changes nothing.
    torch.set_flush_denormal(True)
    # Scenes are too small to gain from threads, and OpenCV's do not survive a fork.
    cv2.setNumThreads(0)


def fastest_precision(device: torch.device) -> str:
    """Emulated bf16 is several times slower than FP32, so only native support counts."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


class Trainer:
    def __init__(self, network: StereoNetwork, recipe: Recipe, device: torch.device) -> None:
        self.network = network.to(device).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.precision = (
            fastest_precision(device) if recipe.precision == "auto" else recipe.precision
        )
        self._recipe, self.device = recipe, device
        self._optimizers = make_optimizers(network, recipe.optimizer)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.precision == "fp16")

    def step(self, batch: Batch, progress: float) -> float:
        """Returns the loss. A step whose gradient is not finite changes no weight."""
        self.network.train()
        self._set_range(self._recipe.phase_at(progress).max_disparity_px)
        left, right, truth_px = batch.to(self.device)
        with torch.autocast(self.device.type, _DTYPES[self.precision], self.precision != "fp32"):
            trace = self.network.trace(stack_views(left, right))
        loss = torch.stack(compute_losses(trace, truth_px, self._recipe.loss)).sum()
        self.network.zero_grad()
        torch.autograd.backward(self._scaler.scale(loss))
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        settings = self._recipe.optimizer
        norm = torch.nn.utils.clip_grad_norm_(self.network.parameters(), settings.max_gradient_norm)
        if norm.isfinite():
            for optimizer in self._optimizers:
                optimizer.param_groups[0]["lr"] = learning_rate_at(progress, settings)
                optimizer.step()
        self._scaler.update()
        return float(loss.detach())

    @torch.no_grad()
    def validate(self) -> Errors:
        self.network.eval()
        self._set_range(self.network.spec.max_disparity_px)
        scenes = ProceduralScenes(_VALIDATION_SIZE, _VALIDATION_RANGE_PX, seed=_VALIDATION_SEED)
        per_image = []
        for index in range(self._recipe.validation_scenes):
            sample = scenes[index]
            left, right, _ = make_batch([sample]).to(self.device)
            estimate_px = self.network(left, right)[0][0].cpu().numpy()
            per_image.append(measure_errors(estimate_px, sample.disparity_px, VALIDATION_BAD_PX))
        errors = mean_errors(per_image)
        assert errors is not None, "procedural truth is dense"
        return errors

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        muon, adamw = self._optimizers
        return {"network": self.network, "muon": muon, "adamw": adamw, "scaler": self._scaler}

    def _set_range(self, max_disparity_px: int | None) -> None:
        if isinstance(self.network.matcher, BandMatcher) and max_disparity_px:
            self.network.matcher.max_disparity_px = max_disparity_px
