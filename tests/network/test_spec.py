import pytest
from pydantic import ValidationError

from edgestereo.network.presets import PRESETS
from edgestereo.network.spec import ArchitectureSpec
from tests.support import TINY_ARCHITECTURE


def changed(**parts):
    return ArchitectureSpec.model_validate(TINY_ARCHITECTURE | parts)


def test_a_spec_is_frozen_hashable_and_strict():
    spec = PRESETS["zero"]
    assert {spec} == {ArchitectureSpec.model_validate_json(spec.model_dump_json())}
    with pytest.raises(ValidationError, match="frozen"):
        spec.confidence = None
    with pytest.raises(ValidationError, match="Extra"):
        changed(confidense={})
    with pytest.raises(ValidationError, match="no output at stride 16"):
        changed(stages=[TINY_ARCHITECTURE["stages"][0] | {"levels": [{"width": 8}] * 2}])
