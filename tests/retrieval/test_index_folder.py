import shutil

import pytest

from edgestereo import ModelError, PlaceIndex
from edgestereo.models.onnx_file import encode_onnx, read_onnx
from tests.retrieval.support import (
    TINY_MODEL,
    files_of,
)
from tests.support import fail, run_python


def test_an_index_refuses_another_models_vectors(index, pairs, tmp_path):
    graph, card = read_onnx(TINY_MODEL)
    other = card.model_copy(update={"source_sha256": "other"})
    (tmp_path / "other.onnx").write_bytes(encode_onnx(graph, other))
    with pytest.raises(ModelError, match="cannot be compared"):
        PlaceIndex(index, tmp_path / "other.onnx")
    assert "is not an index" in fail(
        "retrieve", "query", *files_of(pairs, 0), "--index", tmp_path / "no"
    )
    assert "other files" in fail("retrieve", "index", pairs, "-o", pairs, "--model", TINY_MODEL)


def test_a_copy_of_an_index_answers_with_no_torch_and_no_network(index, pairs, tmp_path):
    code = (
        "import sys; sys.modules.update(torch=None, huggingface_hub=None)\n"
        "from edgestereo import PlaceIndex\n"
        "print(PlaceIndex(sys.argv[1]).query(*sys.argv[2:])[0].timestamp_s)"
    )
    ended = run_python(code, shutil.move(index, tmp_path / "moved"), *files_of(pairs, 2))
    assert ended.stdout == "500.0\n", ended.stderr
