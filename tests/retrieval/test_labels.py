from pathlib import Path

import pytest

from edgestereo import InputError
from edgestereo.formats.pairs import PairFiles, find_pairs
from edgestereo.retrieval.labels import Labels
from tests.retrieval.support import (
    FIELDS,
)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + ",,,\r\n",
        lambda text: text.replace("timestamp_s", "Timestamp (s)").replace("110", "1.10E+02"),
        lambda text: "Poses of May\n\n" + text.replace("name", " Name"),
        lambda text: text.replace(", '", "@").replace(",", ";").replace("@", ", '"),
        lambda text: text.replace("\n1,", "\n001,").replace("\n2,", "\n2.png, "),
    ],
)
def test_a_fields_file_as_people_save_it(pairs, tmp_path, saved):
    def read(text):
        (tmp_path / "f.csv").write_bytes(text.encode())
        return list(map(Labels(find_pairs(pairs), tmp_path / "f.csv").of, find_pairs(pairs)))

    assert read(saved(FIELDS)) == [
        (100, {"x_m": "1.5", "room": "hall"}),
        (110, {"x_m": "2.5", "room": "lab, 'east'"}),
        (500, {"x_m": "3.5", "room": "yard"}),
    ]
    wrong = {
        FIELDS.replace("110", "1:50"): "line 3",
        FIELDS + "2,7": "line 5",
        FIELDS + "3,1.77E+09": "rounded",
        "a,b\n": "no column",
    }
    for text, message in wrong.items():
        with pytest.raises(InputError, match=message):
            read(text)


def labels_of(text, tmp_path, name="0"):
    (tmp_path / "labels.csv").write_text(text)
    pair = PairFiles(name, Path(f"left/{name}.png"), Path(f"right/{name}.png"))
    return Labels([pair], tmp_path / "labels.csv").of(pair)


@pytest.mark.parametrize(
    ("heading", "value"),
    [
        ("timestamp_ms", "1766745600250"),
        ("Timestamp (us)", "1766745600250000"),
        ("#timestamp [ns]", "1766745600250000000"),
    ],
)
def test_a_smaller_unit_is_read_under_its_own_heading_only(tmp_path, heading, value):
    assert labels_of(f"name,{heading}\n0,{value}\n", tmp_path) == (1766745600.25, {heading: value})
    with pytest.raises(InputError, match=r"line 2 .* too large for its unit.* timestamp_ms"):
        labels_of(f"name,timestamp_s\n0,{value}\n", tmp_path)


def test_a_decimal_comma_is_read_unless_it_could_separate_thousands(tmp_path):
    assert labels_of("name;timestamp_s\n0;1766745600,250\n", tmp_path) == (1766745600.25, {})
    assert labels_of("name;timestamp_s\n0;0,125\n", tmp_path) == (0.125, {})
    with pytest.raises(InputError, match=r"line 2 .* '1,250'"):
        labels_of("name;timestamp_s\n0;1,250\n", tmp_path)
