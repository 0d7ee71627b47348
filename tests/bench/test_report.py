import csv
from xml.etree import ElementTree

from edgestereo.bench.records import (
    read_results,
)
from edgestereo.bench.tables import as_markdown
from edgestereo.formats.arrays import Size
from tests.bench.support import row
from tests.support import ROOT, succeed, succeed_json


def test_a_report_merges_machines_and_flags_what_differs(saved):
    here = saved("a.json", row("sgbm", 20), row(ms=10, watts=15))
    there = saved(
        "b.json",
        row(ms=2, size=Size(64, 64), precision="fp16", sha256="b", on_gpu=True),
        label="A100",
    )
    _, ours, theirs = succeed_json("bench", "report", here, there)["rows"]
    assert (ours["x SGBM"], ours["FPS"], ours["J/frame"], ours["Notes"]) == (0.5, 100, 0.15, None)
    assert (theirs["Device"], theirs["x SGBM"]) == ("A100", None)
    assert theirs["Notes"] == "other weights, size, precision"
    drawn = succeed("bench", "report", here, there, "-o", here.with_suffix(".svg"))
    assert "leaves out the rows at 64x64" in drawn.stderr


def test_a_label_stays_text_in_every_format(saved, tmp_path):
    label = '=cmd|"$\\frac{$" <b>[red]x'
    outputs = [tmp_path / f"r.{suffix}" for suffix in ("csv", "md", "svg")]
    path = saved("a.json", row(on_gpu=True), label=label)
    printed = succeed("bench", "report", path, *(f"-o{output}" for output in outputs)).stdout
    assert label in printed
    assert next(csv.DictReader(outputs[0].read_text().splitlines()))["Device"] == f"'{label}"
    assert r'| =cmd\|"\$\\frac{\$" \<b\>\[red\]x |' in outputs[1].read_text()
    assert ElementTree.parse(outputs[2]).getroot().tag.endswith("svg")


def test_the_docs_table_is_made_from_the_measured_results():
    sweeps = [read_results(path) for path in sorted(ROOT.glob("bench/results/*.json"))]
    assert sweeps
    assert (ROOT / "docs/results.md").read_text() == as_markdown(sweeps), "run `make results`"
