"""Models whose source is a PyTorch network. Torch is imported only when one is made."""

import hashlib
import logging
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from edgestereo.errors import needs_extra
from edgestereo.export.graphs import plain_runner
from edgestereo.export.models import Model
from edgestereo.export.parity import measure_gap
from edgestereo.export.samples import PARITY_SIZE, parity_samples
from edgestereo.formats.cache import CacheEntry
from edgestereo.formats.card import ModelCard
from edgestereo.network.spec import ArchitectureSpec

if TYPE_CHECKING:
    from edgestereo.export.tracing import Runnable
    from edgestereo.network.checkpoint import Checkpoint, DescriberCheckpoint

log = logging.getLogger(__name__)


def _name_of(path: Path) -> str:
    # Every training run ends in a model.safetensors, and only the folder tells them apart.
    name = f"{path.absolute().parent.name}/model" if path.stem == "model" else path.stem
    return name.encode(errors="replace").decode()


class TorchModel(Model):
    _simplified = True

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.card.model_dump_json(exclude={"name"}).encode()).hexdigest()

    def graph(self) -> onnx.ModelProto:
        return self._graph if self._simplified else self.traced

    @cached_property
    def traced(self) -> onnx.ModelProto:
        """Made afresh, and not yet compared with PyTorch."""
        from edgestereo.export.tracing import trace_graph

        if self._simplified:
            log.info("Tracing %s", self.name)
        return trace_graph(self.module(), self.card.size, simplified=self._simplified)

    @cached_property
    def _graph(self) -> onnx.ModelProto:
        def make() -> bytes:
            samples = parity_samples(self.card.size or PARITY_SIZE, 1, self.card.task)
            gap = measure_gap(plain_runner(self.traced), self.module().run, samples)
            gap.check(self.tolerance("fp32"), f"The ONNX graph of {self.name}")
            return bytes(self.traced.SerializeToString())

        return onnx.load_model_from_string(CacheEntry("graphs", self.digest).get(make))


class CheckpointModel(TorchModel):
    def __init__(
        self, path: Path, checkpoint: "Checkpoint", sha256: str, iterations: int | None = None
    ) -> None:
        super().__init__(path)
        self._checkpoint, spec = checkpoint, checkpoint.network.spec
        self.card = ModelCard(
            name=_name_of(path),
            architecture=spec.model_dump(mode="json"),
            parameters=checkpoint.network.parameter_count,
            iterations=iterations or spec.iterations,
            max_disparity_px=spec.max_disparity_px,
            source_sha256=sha256,
        )

    def checkpoint(self) -> "Checkpoint":
        network, training = self._checkpoint
        counts = network.spec.stage_iterations(self.card.iterations)
        return type(self._checkpoint)(network.with_iterations(counts), training)

    def encode_checkpoint(self) -> bytes:
        from edgestereo.network.checkpoint import encode_checkpoint

        return encode_checkpoint(self.checkpoint())

    def module(self) -> "Runnable":
        from edgestereo.export.tracing import Runnable

        return Runnable(self.checkpoint().network)


class UntrainedModel(CheckpointModel):
    """Random weights, for timing: the time of a network does not depend on them.

    A `hasty` one leaves the simplifying of its graph to the back end.
    """

    trained = False

    def __init__(
        self, name: str, spec: ArchitectureSpec, iterations: int | None = None, hasty: bool = False
    ) -> None:
        with needs_extra("train", f"Timing {name}"):
            import torch

            from edgestereo.network.checkpoint import Checkpoint
            from edgestereo.network.model import StereoNetwork
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            checkpoint = Checkpoint(StereoNetwork(spec).eval())
        super().__init__(Path(name), checkpoint, "hasty" if hasty else "untrained", iterations)
        self._simplified = not hasty


class DescriberModel(TorchModel):
    """Its size is a part of what it is: descriptors made at two sizes cannot be compared."""

    def __init__(
        self, path: Path, checkpoint: "DescriberCheckpoint", sha256: str, *, folded: bool = True
    ) -> None:
        super().__init__(path)
        self.source, self._folded = checkpoint, folded
        self.card = ModelCard(
            name=_name_of(path),
            task="retrieval",
            architecture=checkpoint.network.spec.model_dump(mode="json"),
            parameters=sum(each.numel() for each in self.module().parameters()),
            size=checkpoint.network.spec.size,
            source_sha256=sha256,
        )

    def encode_checkpoint(self) -> bytes:
        from edgestereo.network.checkpoint import encode_checkpoint

        return encode_checkpoint(self.source)

    def module(self) -> "Runnable":
        return self._module

    @cached_property
    def _module(self) -> "Runnable":
        from edgestereo.export.tracing import Runnable

        return Runnable(self.source.network.folded() if self._folded else self.source.network)
