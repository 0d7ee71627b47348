"""`edgestereo export`"""

from pathlib import Path
from typing import Any, get_args

import click

from edgestereo.cli.options import PATH, SIZE, FiniteRange, choice, iters_option, json_option
from edgestereo.cli.terminal import build_progress, print_json, progress_bars, say
from edgestereo.export.conversion import ExportOptions
from edgestereo.export.job import EngineOptions, Expectation, export_model
from edgestereo.formats.files import check_writable, refuse_to_overwrite
from edgestereo.models.card import GraphPrecision
from edgestereo.models.loading import load_model
from edgestereo.network.raft_options import RaftOptions
from edgestereo.network.spec import Norm


@click.command("export")
@click.argument("source", metavar="MODEL")
@click.option(
    "-o", "--output", type=PATH, required=True, help="An .onnx, .engine or .safetensors file."
)
@click.option("--size", type=SIZE, help="Fix the input size. [default for ONNX: any size]")
@iters_option
@click.option(
    "--precision",
    type=choice(*get_args(GraphPrecision)),
    help="[default: fp32 for ONNX, fp16 for an engine]",
)
@click.option("--calibration-pairs", type=PATH, help="A pair folder for INT8. [default: rendered]")
@click.option(
    "--tolerance-px",
    type=FiniteRange(0, min_open=True),
    help="The mean gap to allow. [default: by precision]",
)
@click.option(
    "--expect",
    type=PATH,
    nargs=3,
    metavar="LEFT RIGHT DISPARITY",
    help="Compare with the .npy, .pfm or .png that your original code gave for a pair.",
)
@click.option("--min-size", type=SIZE, help="Engine: the smallest size that it takes.")
@click.option("--max-size", type=SIZE, help="Engine: the largest size that it takes.")
@click.option("--workspace-mb", type=click.IntRange(1, 2**20), help="Engine: limit scratch memory.")
@click.option("--slow-fast/--no-slow-fast", default=None, help="RAFT-Stereo: its --slow_fast_gru.")
@click.option(
    "--context-norm", type=choice(*get_args(Norm)), help="RAFT-Stereo: its --context_norm."
)
@click.option("--corr-radius", type=click.IntRange(1, 16), help="RAFT-Stereo: its --corr_radius.")
@json_option
def command(source: str, output: Path, as_json: bool, **given: Any) -> None:
    """Make an ONNX file or a TensorRT engine, checked against its source.

    MODEL is zero, zero-rt, a retrieval model such as resnet18-lr, a checkpoint (the project's, or
    a RAFT-Stereo .pth) or an ONNX file.
    """
    expectation = given["expect"] and Expectation(*given["expect"])
    raft = RaftOptions(given["slow_fast"], given["context_norm"], given["corr_radius"])
    model = load_model(source, given["iters"], raft)
    refuse_to_overwrite([model.path], [output])
    check_writable(output)
    options = ExportOptions(
        given["precision"], given["size"], given["calibration_pairs"], given["tolerance_px"]
    )
    engine = EngineOptions(given["min_size"], given["max_size"], given["workspace_mb"])
    with progress_bars() as bars:
        files, card, gap, expected_gap = export_model(
            model, output, options, engine, expectation, build_progress(bars)
        )
    if as_json:
        gaps = {
            "gap": gap and gap._asdict(),
            "expected_gap": expected_gap and expected_gap._asdict(),
        }
        print_json({"files": files, **card.model_dump(exclude={"architecture"}), **gaps})
        return
    say(f"Wrote {' and '.join(map(str, files))}")
    size = card.size or "no fixed size"
    iterations = f"{card.iterations} iterations, " if card.iterations else ""
    say(f"{card.name}: {card.precision}, {iterations}{size}")
    if gap:
        say(f"Gap to the {model.card.precision} source: {gap}")
    if expected_gap:
        say(f"Gap to the expected disparity: {expected_gap}")
