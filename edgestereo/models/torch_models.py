"""Models whose source is a PyTorch network. Torch is imported only when that is asked for."""

import hashlib
import logging
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgestereo.errors import needs_extra
from edgestereo.formats.arrays import Array
from edgestereo.models.base import Model
from edgestereo.models.card import ModelCard
from edgestereo.network.checkpoint_file import StoredCheckpoint, check_finite, misfit_error
from edgestereo.network.spec import ArchitectureSpec
from edgestereo.network.weights import fold_batch_norms, parameter_count

if TYPE_CHECKING:
    import onnx

    from edgestereo.export.tracing import Runnable
    from edgestereo.network.checkpoint import Checkpoint, RetrievalCheckpoint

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

    def graph(self) -> "onnx.ModelProto":
        return self._graph if self._simplified else self.traced

    @cached_property
    def traced(self) -> "onnx.ModelProto":
        """Made afresh, and not yet compared with PyTorch."""
        module = self.module()
        from edgestereo.export.tracing import trace_graph

        if self._simplified:
            log.info("Tracing %s", self.name)
        return trace_graph(module, self.card.size, simplified=self._simplified)

    @cached_property
    def _graph(self) -> "onnx.ModelProto":
        from edgestereo.export.rewriting import checked_trace

        return checked_trace(self)


class CheckpointModel(TorchModel):
    """A depth network. Its card and its weights need no torch; its module and its graph do."""

    def __init__(
        self, path: Path, stored: StoredCheckpoint, sha256: str, iterations: int | None = None
    ) -> None:
        super().__init__(path)
        self._stored, spec = stored, stored.spec
        assert isinstance(spec, ArchitectureSpec), "a retrieval network is a RetrievalModel"
        self.card = ModelCard(
            name=_name_of(path),
            architecture=spec.model_dump(mode="json"),
            parameters=parameter_count(stored.state),
            iterations=iterations or spec.iterations,
            max_disparity_px=spec.max_disparity_px,
            source_sha256=sha256,
        )

    def _read_weights(self) -> Mapping[str, Array]:
        try:
            with np.errstate(all="ignore"):
                weights = fold_batch_norms(self._stored.state)
        except (KeyError, IndexError, ValueError) as cause:
            raise misfit_error(self.path) from cause
        check_finite(weights.values(), self.path)
        return weights

    @cached_property
    def _checkpoint(self) -> "Checkpoint":
        with needs_extra("train", f"Making a graph or a PyTorch module of {self.path.name}"):
            from edgestereo.network.checkpoint import Checkpoint, build_checkpoint
        checkpoint = build_checkpoint(self._stored, self.path)
        assert isinstance(checkpoint, Checkpoint), "its spec is a depth network's"
        return checkpoint

    def checkpoint(self) -> "Checkpoint":
        network = self._checkpoint.network
        counts = network.spec.stage_iterations(self.card.iterations)
        return self._checkpoint._replace(network=network.with_iterations(counts))

    def encode_checkpoint(self) -> bytes:
        checkpoint = self.checkpoint()
        from edgestereo.network.checkpoint import encode_checkpoint

        return encode_checkpoint(checkpoint)

    def module(self) -> "Runnable":
        network = self.checkpoint().network
        from edgestereo.export.tracing import Runnable

        return Runnable(network)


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
            stored = Checkpoint(StereoNetwork(spec)).to_stored()
        super().__init__(Path(name), stored, "hasty" if hasty else "untrained", iterations)
        self._simplified = not hasty


class RetrievalModel(TorchModel):
    """Its size is a part of what it is: descriptors made at two sizes cannot be compared."""

    def __init__(
        self, path: Path, checkpoint: "RetrievalCheckpoint", sha256: str, *, folded: bool = True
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
