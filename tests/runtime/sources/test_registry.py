import pytest

from edgestereo import InputError


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        (["missing.mp4"], {}, "Cannot find missing.mp4"),
        ([__file__], {}, "no video"),
        ([__file__, "0"], {}, "a file and the other a camera"),
        (["0", "0"], {}, "give it once"),
        ([__file__], {"layout": "wide"}, "no layout"),
        ([__file__], {"fps": 0}, "frame rate"),
        (["0"], {"pixel_format": "MJPG ! x"}, "no pixel format"),
    ],
)
def test_a_source_that_cannot_be_used_is_named(estimator, sources, options, message):
    with pytest.raises(InputError, match=message):
        estimator.stream(*sources, **options)
