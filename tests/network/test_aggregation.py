import numpy as np
import pytest
import torch

from edgestereo.network.aggregation import occlusion_cue


@pytest.mark.parametrize(("levels", "width"), [(6, 9), (26, 4)])
def test_the_occlusion_cue_is_the_gap_to_the_best_rival(levels, width):
    band = torch.rand(2, levels, 3, width) * 2 - 1
    claimed = 2 * torch.arange(width) + torch.arange(levels)[:, None]
    plain = band.clone()
    for level, column in np.ndindex(levels, width):
        rivals = band.permute(0, 2, 1, 3)[:, :, claimed == claimed[level, column]]
        plain[:, level, :, column] -= rivals.amax(2)
    assert torch.allclose(occlusion_cue(band, levels), plain)
