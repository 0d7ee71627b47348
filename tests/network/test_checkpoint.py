import pytest

from edgestereo import ModelError
from edgestereo.network.checkpoint import load_checkpoint


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-10], "not a whole"),
        (lambda content: content[:-400] + bytes(200) + content[-200:], "weights in .* are damaged"),
        (lambda content: content.replace(b'version\\":1', b'version\\":9'), "Upgrade"),
        (
            lambda content: content.replace(b'attention_width\\":4', b'attention_width\\":6'),
            "do not fit",
        ),
    ],
)
def test_a_damaged_checkpoint_is_refused(tiny_checkpoint, tmp_path, damage, message):
    (path := tmp_path / "bad.safetensors").write_bytes(damage(tiny_checkpoint.read_bytes()))
    with pytest.raises(ModelError, match=message):
        load_checkpoint(path)
