"""Models whose source is a PyTorch checkpoint. Torch is imported only when a network is built."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgestereo.errors import needs_extra
from edgestereo.formats.arrays import Array
from edgestereo.models.base import Model, OnnxModel
from edgestereo.models.card import ModelCard
from edgestereo.network.checkpoint_file import StoredCheckpoint, check_finite, misfit_error
from edgestereo.network.spec import ArchitectureSpec
from edgestereo.network.weights import fold_batch_norms, parameter_count

if TYPE_CHECKING:
    import onnx

    from edgestereo.network.checkpoint import Checkpoint, RetrievalCheckpoint
    from edgestereo.network.descriptor_extractor import DescriptorExtractor
    from edgestereo.network.model import StereoNetwork


def _name_of(path: Path, weights: str | None = None) -> str:
    # Every training run ends in a model.safetensors, and only the folder tells them apart.
    name = f"{path.absolute().parent.name}/model" if path.stem == "model" else path.stem
    name = name if weights is None else f"{name}#{weights}"
    return name.encode(errors="replace").decode()


class CheckpointModel(Model):
    """A depth network. Its card and its weights need no torch; its module and its graph do."""

    def __init__(
        self,
        path: Path,
        stored: StoredCheckpoint,
        sha256: str,
        iterations: int | None = None,
        weights: str | None = None,
    ) -> None:
        self.path, self._stored, spec = path, stored, stored.spec
        assert isinstance(spec, ArchitectureSpec), "a retrieval network is a RetrievalModel"
        self.card = ModelCard(
            name=_name_of(path, weights),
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
        # Finite weights can still fold to NaN, as a negative variance does.
        check_finite(weights.values(), self.path)
        return weights

    @cached_property
    def _checkpoint(self) -> "Checkpoint":
        with needs_extra("train", f"Making a graph or a PyTorch module of {self.name}"):
            from edgestereo.network.checkpoint import Checkpoint, build_checkpoint
        checkpoint = build_checkpoint(self._stored, self.path)
        assert isinstance(checkpoint, Checkpoint), "its spec is a depth network's"
        return checkpoint

    def checkpoint(self) -> "Checkpoint":
        return self._checkpoint._replace(network=self.module())

    def encode_checkpoint(self) -> bytes:
        checkpoint = self.checkpoint()
        from edgestereo.network.checkpoint import encode_checkpoint

        return encode_checkpoint(checkpoint)

    def module(self) -> "StereoNetwork":
        counts = self.spec.stage_iterations(self.card.iterations)
        return self._checkpoint.network.with_iterations(counts).eval()


class BundledModel(CheckpointModel):
    """A checkpoint with its ONNX file beside it, so that its graph needs no torch either."""

    def stored_graph(self) -> "onnx.ModelProto":
        return self._exported.stored_graph()

    @cached_property
    def _exported(self) -> OnnxModel:
        return OnnxModel(self.path.with_suffix(".onnx"))


class UntrainedModel(CheckpointModel):
    """A depth network with random weights, for timing, which does not depend on the weights.

    `simplify=False` traces faster, and leaves the simplifying of the graph to the back end.
    """

    trained = False

    def __init__(
        self,
        name: str,
        spec: ArchitectureSpec,
        iterations: int | None = None,
        simplify: bool = True,
    ) -> None:
        with needs_extra("train", f"Timing {name}"):
            from edgestereo.network.checkpoint import Checkpoint
            from edgestereo.network.model import StereoNetwork
            from edgestereo.network.seeding import seeded
        with seeded(0):
            stored = Checkpoint(StereoNetwork(spec)).to_stored()
        # The stand-in for a file's hash keeps the two kinds of graph apart in the cache.
        super().__init__(Path(name), stored, "untrained" if simplify else "raw", iterations)
        self.simplify = simplify


class RetrievalModel(Model):
    """A descriptor network. Its input size is fixed, as descriptors of two sizes do not compare."""

    def __init__(
        self, path: Path, checkpoint: "RetrievalCheckpoint", sha256: str, *, folded: bool = True
    ) -> None:
        self.path, self.source, network = path, checkpoint, checkpoint.network
        self._network = network.folded() if folded else network.eval()
        self.card = ModelCard(
            name=_name_of(path),
            task="retrieval",
            architecture=network.spec.model_dump(mode="json"),
            parameters=sum(each.numel() for each in self._network.parameters()),
            size=network.spec.size,
            source_sha256=sha256,
        )

    def encode_checkpoint(self) -> bytes:
        from edgestereo.network.checkpoint import encode_checkpoint

        return encode_checkpoint(self.source)

    def module(self) -> "DescriptorExtractor":
        return self._network
