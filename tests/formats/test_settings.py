import pytest

from edgestereo import InputError
from edgestereo.formats.settings import read_toml

REFUSED = {
    "arrays": ("a = " + "[" * 100_000, "32 levels"),
    "arrays that parse": ("a = " + "[" * 100 + "]" * 100, "32 levels"),
    "inline tables": ("a = " + "{a = " * 100_000, "32 levels"),
    "dotted key": ("a" + ".a" * 200_000 + " = 1", "32 levels"),
    "quoted table name": ("[a" + ' . "\\""' * 100_000 + "]", "32 levels"),
    "long number": ("a = " + "1" * 10_000, "not valid TOML"),
    "size": ("#" * (10**6 + 1), "limit of 1 MB"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_over_a_limit_is_refused(tmp_path, name):
    text, message = REFUSED[name]
    (path := tmp_path / "live.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_toml(path)


def test_ordinary_nesting_and_dots_are_read(tmp_path):
    (path := tmp_path / "live.toml").write_text(f"# {'.' * 80}\na.b.c = [[{'0.5, ' * 50}]]")
    assert read_toml(path) == {"a": {"b": {"c": [[0.5] * 50]}}}
