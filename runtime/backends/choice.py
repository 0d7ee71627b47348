"""Choosing a back end and its precision."""

import logging
from typing import NamedTuple, get_args

from edgestereo.errors import BackendError, InputError
from edgestereo.export.conversion import check_precision
from edgestereo.models.base import EngineModel, Model
from edgestereo.models.bundled import is_bundled
from edgestereo.models.torch_models import CheckpointModel
from edgestereo.runtime.backends.base import Backend, Precision
from edgestereo.runtime.backends.native.backend import NativeBackend
from edgestereo.runtime.backends.native.library import KernelsMissingError
from edgestereo.runtime.backends.onnx_cpu import OnnxCpuBackend
from edgestereo.runtime.backends.onnx_cuda import OnnxCudaBackend
from edgestereo.runtime.backends.open_vino import OpenVinoBackend
from edgestereo.runtime.backends.pytorch import TorchBackend, TorchCudaBackend
from edgestereo.runtime.backends.tensorrt.backend import TensorRtBackend
from edgestereo.runtime.gpu import has_nvidia_hardware

log = logging.getLogger(__name__)

_FASTEST: list[type[Backend]] = [TensorRtBackend, OnnxCudaBackend, NativeBackend]
_CPU_RUNTIMES: list[type[Backend]] = [OpenVinoBackend, OnnxCpuBackend]
_PYTORCH: list[type[Backend]] = [TorchCudaBackend, TorchBackend]
BACKENDS = {kind.name: kind for kind in _FASTEST + _CPU_RUNTIMES + _PYTORCH}


class Choice(NamedTuple):
    kind: type[Backend]
    precision: Precision


def choose_backend(model: Model, name: str, precision: str | None) -> Choice:
    if name != "auto" and name not in BACKENDS:
        raise InputError(f"{name!r} is not a back end. Give auto, or one of {', '.join(BACKENDS)}.")
    if precision not in (None, *get_args(Precision)):
        raise InputError(f"{precision!r} is not a precision. Give fp32, fp16, bf16 or int8.")
    if precision:
        check_precision(model, precision)
    elif model.card.precision != "fp32" or isinstance(model, EngineModel):
        precision = model.card.precision
    if name != "auto":
        return _checked(BACKENDS[name], model, precision)
    reasons, is_depth = [], model.card.task == "depth"
    for kind in _candidates(model):
        try:
            choice = _checked(kind, model, precision)
        except BackendError as reason:
            worth_mending = isinstance(reason.__cause__, KernelsMissingError)
            log.log(logging.WARNING if worth_mending and is_depth else logging.DEBUG, "%s", reason)
            reasons.append(str(reason))
            continue
        log.info("Running %s on %s in %s", model.name, kind.name, choice.precision)
        if not kind.on_gpu and has_nvidia_hardware():
            log.warning("That is the CPU, though this machine has an NVIDIA GPU. %s", reasons[0])
        return choice
    raise BackendError("\n".join(reasons))


def _candidates(model: Model) -> list[type[Backend]]:
    if isinstance(model, EngineModel):
        return [TensorRtBackend]
    # A bundled model with other iterations is a checkpoint too, but should stay as fast.
    if isinstance(model, CheckpointModel) and model.trained and not is_bundled(model.path):
        return [TorchCudaBackend, *_FASTEST, TorchBackend, *_CPU_RUNTIMES]
    return _FASTEST + _CPU_RUNTIMES


def _checked(kind: type[Backend], model: Model, precision: str | None) -> Choice:
    if precision not in (None, *kind.precisions):
        raise BackendError(f"{kind.name} has no {precision}. It has {', '.join(kind.precisions)}.")
    kind.require()
    kind.check_model(model)
    asked = [each for each in kind.precisions if each == precision]
    kind.check_precision(chosen := asked[0] if asked else kind.default_precision())
    return Choice(kind, chosen)
