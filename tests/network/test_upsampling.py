import pytest
import torch
import torch.nn.functional as F

from edgestereo.network.spec import GatedUpsamplerSpec
from edgestereo.network.upsampling import GatedUpsampler


@pytest.mark.parametrize("factor", [2, 4])
def test_upsampling_stays_among_the_neighbours(factor):
    upsampler = GatedUpsampler(GatedUpsamplerSpec(width=4), 2, 2, factor)
    coarse_px = torch.rand(1, 1, 5, 6) * 100
    fine_px = upsampler(coarse_px, *torch.randn(2, 1, 2, 5, 6) * 20)
    high, low = (
        F.interpolate(F.max_pool2d(x, 3, 1, 1), scale_factor=factor)
        for x in (coarse_px, -coarse_px)
    )
    assert ((fine_px <= high + 1e-3) & (fine_px >= -low - 1e-3)).all()
    assert not torch.allclose(fine_px, F.interpolate(coarse_px, scale_factor=factor), atol=1)
