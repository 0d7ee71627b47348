import pytest

from edgestereo import InputError
from edgestereo.formats.pairs import find_pairs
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
        return list(map(Labels(pairs, find_pairs(pairs), tmp_path / "f.csv").of, find_pairs(pairs)))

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
