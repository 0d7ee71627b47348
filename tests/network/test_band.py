import pytest
import torch
import torch.nn.functional as F

from edgestereo.network.band import BandLookup, band_products, in_frame


@pytest.mark.parametrize(("top", "block"), [(4, 16), (14, 16), (30, 8), (48, 64)])
def test_the_band_holds_the_plain_dot_products(top, block):
    left, right = torch.randn(2, 2, 8, 24, 5)
    band = band_products(left, right, top, block) * in_frame(24, top, left.device)
    padded = F.pad(right, (0, 0, top, 1))
    plain = torch.stack([(left * padded[:, :, k : k + 24]).sum(3) for k in range(top + 2)], 1)
    assert torch.allclose(band, plain, atol=1e-5)


def test_a_look_up_interpolates_and_stops_at_the_bands_ends():
    disparities_px = (8 - torch.arange(10.0)).view(1, 10, 1, 1) * 4
    volume = BandLookup([disparities_px, -disparities_px], [1, 0], top=8, level_px=4)
    candidates_px = torch.tensor([100.0, -100.0]).view(1, 2, 1, 1)
    found = volume.look_up(torch.full((1, 1, 1, 1), 9.0), candidates_px).flatten()
    assert found.tolist() == pytest.approx([13, 9, 5, -9, 32, -4], abs=0.01)
