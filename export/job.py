"""Writing a model as a deployable file. Nothing is kept that fails a comparison."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgestereo.errors import BackendError, InputError, ModelError
from edgestereo.export.conversion import ExportOptions, check_size_fits
from edgestereo.export.engine import BuildProgress
from edgestereo.export.graphs import Runner, plain_runner
from edgestereo.export.half import emulate_half
from edgestereo.export.parity import TOLERANCE_PX, AnyGap, Gap, gap_between
from edgestereo.export.rewriting import convert, reference_runner
from edgestereo.export.samples import as_inputs
from edgestereo.formats.arrays import Array, Size, size_of
from edgestereo.formats.files import write_atomically
from edgestereo.formats.images import read_views
from edgestereo.formats.maps import read_disparity
from edgestereo.formats.pixels import to_rgb_pair
from edgestereo.models.base import CHECKPOINT_SUFFIX, ENGINE_SUFFIXES, Model
from edgestereo.models.card import ModelCard
from edgestereo.models.engine_card import SizeRange, card_path, write_engine
from edgestereo.models.onnx_file import encode_onnx
from edgestereo.network.spec import BandSpec
from edgestereo.runtime.backends.tensorrt.backend import TensorRtBackend
from edgestereo.runtime.backends.tensorrt.engines import make_engine, this_target

# The user's own code may have run in FP16 or TF32, so it is held to no less than this.
_EXPECTED_TOLERANCE_PX = TOLERANCE_PX["fp16"]


@dataclass(frozen=True)
class EngineOptions:
    smallest: Size | None = None
    largest: Size | None = None
    workspace_mb: int | None = None


class Exported(NamedTuple):
    files: list[Path]
    card: ModelCard
    gap: AnyGap | None
    expected_gap: Gap | None


class Expectation:
    """A pair, and the disparity that the user's original code gave for it."""

    def __init__(self, left: Path, right: Path, disparity: Path) -> None:
        views = to_rgb_pair(*read_views(left, right))
        self._inputs, self.size, self._path = as_inputs(*views), size_of(views[0]), disparity
        self._disparity_px = read_disparity(disparity)
        self._known = np.isfinite(self._disparity_px)
        if size_of(self._disparity_px) != self.size or not self._known.any():
            raise InputError(
                f"{disparity} is {size_of(self._disparity_px)} with {self._known.sum()} known "
                f"pixels, but {left} is {self.size}. Save the disparity without its padding."
            )

    def check(self, run: Runner, tolerance_px: float) -> Gap:
        found_px = run(self._inputs)["disparity"][0][self._known]
        # RAFT-Stereo's demo saves flow, which is disparity negated.
        gap = min(gap_between(found_px, sign * self._disparity_px[self._known]) for sign in (1, -1))
        if not gap.mean_px <= tolerance_px:
            raise ModelError(
                f"The export differs from {self._path} by {gap}; the tolerance is "
                f"{tolerance_px:g} px. Give the --iters, --slow-fast, --context-norm and "
                "--corr-radius that the original ran with."
            )
        return gap


def export_model(
    model: Model,
    path: Path,
    options: ExportOptions,
    engine: EngineOptions,
    expectation: Expectation | None = None,
    progress: BuildProgress | None = None,
) -> Exported:
    if expectation:
        model.require_task("depth")
    suffix = path.suffix.lower()
    if suffix not in (".onnx", CHECKPOINT_SUFFIX, *ENGINE_SUFFIXES):
        raise InputError(f"{path} has an unknown suffix. Use .onnx, .engine or .safetensors.")
    if suffix not in ENGINE_SUFFIXES and engine != EngineOptions():
        raise InputError("A size range and a workspace are for engines. End the output in .engine.")
    if suffix in ENGINE_SUFFIXES:
        return _export_engine(model, path, options, engine, expectation, progress)
    if suffix == CHECKPOINT_SUFFIX:
        return _export_checkpoint(model, path, options, expectation)
    size = options.size or model.card.size
    # A graph of another size cannot take the user's pair, so its source is compared instead.
    direct = expectation is not None and size in (None, expectation.size)
    expected_gap = None if direct else _check_source(model, options, expectation)
    graph, card, gap = convert(model, options)
    if expectation and direct:
        check_size_fits(model, expectation.size)
        tolerance_px = max(_EXPECTED_TOLERANCE_PX, TOLERANCE_PX[card.precision])
        run = plain_runner(emulate_half(graph))
        expected_gap = expectation.check(run, options.tolerance_px or tolerance_px)
    write_atomically({path: encode_onnx(graph, card, _weights_to_name(model, card))})
    return Exported([path], card, gap, expected_gap)


def _weights_to_name(model: Model, card: ModelCard) -> Mapping[str, Array] | None:
    """Those by which the native back end can run the exported file."""
    if (card.task, card.precision) != ("depth", "fp32"):
        return None
    try:
        return model.weights() if isinstance(model.spec.volume, BandSpec) else None
    except BackendError:
        return None


def _check_source(
    model: Model, options: ExportOptions, expectation: Expectation | None
) -> Gap | None:
    if expectation is None:
        return None
    check_size_fits(model, expectation.size)
    return expectation.check(
        reference_runner(model), options.tolerance_px or _EXPECTED_TOLERANCE_PX
    )


def _export_checkpoint(
    model: Model, path: Path, options: ExportOptions, expectation: Expectation | None
) -> Exported:
    if options.size or options.calibration_pairs or options.precision not in (None, "fp32"):
        raise InputError("A checkpoint has no size or precision. Export those to .onnx or .engine.")
    content, expected_gap = model.encode_checkpoint(), _check_source(model, options, expectation)
    write_atomically({path: content})
    return Exported([path], model.card, None, expected_gap)


def _export_engine(
    model: Model,
    path: Path,
    options: ExportOptions,
    engine: EngineOptions,
    expectation: Expectation | None,
    progress: BuildProgress | None,
) -> Exported:
    usual = options.size or model.card.size
    if usual is None:
        raise InputError("An engine is tuned for a size. Give --size, such as --size 1280x720.")
    sizes = SizeRange(
        smallest=engine.smallest or usual, usual=usual, largest=engine.largest or usual
    )
    if not sizes.holds(usual):
        raise InputError(f"The size {usual} is outside the range {sizes}. Widen the range.")
    for size in (sizes.smallest, sizes.largest):
        check_size_fits(model, size)
    TensorRtBackend.require()
    expected_gap = _check_source(model, options, expectation)
    own = model.card.precision
    options = replace(
        options,
        precision=options.precision or ("fp16" if own == "fp32" else own),
        size=usual if sizes.smallest == sizes.largest else None,
    )
    plan, card, gap = make_engine(
        model, options, sizes, workspace_mb=engine.workspace_mb, progress=progress
    )
    write_engine(path, plan, card, this_target(), sizes)
    return Exported([path, card_path(path)], card, gap, expected_gap)
