"""The export job: writing a model as an ONNX file, an engine or a checkpoint."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgestereo.errors import BackendError, InputError, ModelError, OutputError
from edgestereo.export.checked_engine import build_checked_engine
from edgestereo.export.conversion import ExportOptions, check_size_fits
from edgestereo.export.engine import BuildProgress, EngineHost
from edgestereo.export.graphs import Runner, plain_runner
from edgestereo.export.half import emulate_half
from edgestereo.export.parity import TOLERANCE_PX, DisparityParity, Parity, compare_maps
from edgestereo.export.rewriting import convert, reference_runner
from edgestereo.export.samples import as_inputs
from edgestereo.formats.arrays import Array, size_of
from edgestereo.formats.files import check_writable, write_atomically
from edgestereo.formats.images import read_views
from edgestereo.formats.maps import read_disparity
from edgestereo.formats.pixels import to_rgb_pair
from edgestereo.models.base import CHECKPOINT_SUFFIX, ENGINE_SUFFIXES, Model
from edgestereo.models.card import GraphPrecision, ModelCard
from edgestereo.models.engine_card import SizeRange, card_path, write_engine
from edgestereo.models.onnx_file import encode_onnx
from edgestereo.network.spec import BandSpec


class Exported(NamedTuple):
    files: list[Path]
    card: ModelCard
    parity: Parity | None  # against the source; None for a checkpoint
    expected_parity: DisparityParity | None


class ExpectedDisparity:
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

    def check(
        self, model: Model, run: Runner, tolerance_px: float | None, precision: str = "fp32"
    ) -> DisparityParity:
        model.require_task("depth")
        check_size_fits(model, self.size)
        # The user's own code may have run in FP16 or TF32, so the default is at least FP16's.
        tolerance_px = tolerance_px or max(TOLERANCE_PX["fp16"], TOLERANCE_PX[precision])
        found_px = run(self._inputs)["disparity"][0][self._known]
        # RAFT-Stereo's demo saves flow, which is disparity negated.
        parity = min(compare_maps(found_px, s * self._disparity_px[self._known]) for s in (1, -1))
        if not parity.mean_px <= tolerance_px:
            raise ModelError(
                f"The export differs from {self._path} by {parity}; the tolerance is "
                f"{tolerance_px:g} px. Give the --iters, --slow-fast, --context-norm and "
                "--corr-radius that the original ran with."
            )
        return parity


def export_model(
    model: Model,
    path: Path,
    options: ExportOptions,
    host: EngineHost,
    expected: ExpectedDisparity | None = None,
    progress: BuildProgress | None = None,
) -> Exported:
    """Write the model in the format of the path's suffix. `host` is used only for an engine.

    Raises:
        InputError: The options do not suit the format.
        ModelError: The result differs from its source or from `expected`. Nothing is written.
    """
    check_output(model, path, options)
    suffix, size, expected_parity = path.suffix.lower(), options.size or model.card.size, None
    engine = _plan_engine(model, options) if suffix in ENGINE_SUFFIXES else None
    target = engine and host.find_target()
    # Only an ONNX graph that takes the pair's size can be run on it. Otherwise its source is.
    if expected and not (suffix == ".onnx" and size in (None, expected.size)):
        expected_parity = expected.check(model, reference_runner(model), options.tolerance_px)
    if suffix == CHECKPOINT_SUFFIX:
        write_atomically({path: model.encode_checkpoint()})
        return Exported([path], model.card, None, expected_parity)
    if engine and target:
        options, sizes = engine
        plan, card, parity = build_checked_engine(model, options, sizes, host, progress)
        write_engine(path, plan, card, target, sizes)
        return Exported([path, card_path(path)], card, parity, expected_parity)
    graph, card, parity = convert(model, options)
    if expected and not expected_parity:
        run = plain_runner(emulate_half(graph))
        expected_parity = expected.check(model, run, options.tolerance_px, card.precision)
    write_atomically({path: encode_onnx(graph, card, _native_weights(model, card))})
    return Exported([path], card, parity, expected_parity)


def check_output(model: Model, path: Path, options: ExportOptions) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".onnx", CHECKPOINT_SUFFIX, *ENGINE_SUFFIXES):
        raise InputError(f"{path} has an unknown suffix. Use .onnx, .engine or .safetensors.")
    for_engines = options.min_size or options.max_size or options.workspace_mb
    if for_engines and suffix not in ENGINE_SUFFIXES:
        raise InputError("A size range and a workspace are for engines. End the output in .engine.")
    converts = options.size or options.calibration_pairs or options.precision not in (None, "fp32")
    if converts and suffix == CHECKPOINT_SUFFIX:
        raise InputError("A checkpoint has no size or precision. Export those to .onnx or .engine.")
    if os.path.realpath(path) == os.path.realpath(model.path):
        raise OutputError(f"{path} is one of the inputs. Choose another output name.")
    check_writable(path)


def engine_precision(model: Model, options: ExportOptions) -> GraphPrecision:
    own = model.card.precision
    return options.precision or ("fp16" if own == "fp32" else own)


def _plan_engine(model: Model, options: ExportOptions) -> tuple[ExportOptions, SizeRange]:
    """Return the options for an engine's graph, and the sizes that the engine takes."""
    if (usual := options.size or model.card.size) is None:
        raise InputError("An engine is tuned for a size. Give --size, such as --size 1280x720.")
    smallest, largest = options.min_size or usual, options.max_size or usual
    if not (sizes := SizeRange(smallest=smallest, usual=usual, largest=largest)).holds(usual):
        raise InputError(f"The size {usual} is outside the range {sizes}. Widen the range.")
    for size in (smallest, largest):
        check_size_fits(model, size)
    precision = engine_precision(model, options)
    return replace(options, precision=precision, size=usual if smallest == largest else None), sizes


def _native_weights(model: Model, card: ModelCard) -> Mapping[str, Array] | None:
    """Return the weights for the file's weight map, if the native back end could run the file."""
    is_fp32_depth = (card.task, card.precision) == ("depth", "fp32")
    if is_fp32_depth and isinstance(model.spec.volume, BandSpec):
        with suppress(BackendError):
            return model.weights()
    return None
