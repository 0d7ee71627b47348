import torch

from edgestereo.training.device_augmentation import CROP_MARGIN_PX, augment_batch
from edgestereo.training.ranks import Ranks
from tests.training.support import CPU, striped_batch


def test_effects_on_the_device_keep_the_ground_truth_exact():
    left, right, gt_disparity_px, _ = augment_batch(3, striped_batch(48, 32, 64), 0, CPU)
    assert (left.shape, left.dtype, gt_disparity_px.shape) == (
        (48, 32, 64, 3),
        torch.uint8,
        (48, 1, 32, 64),
    )
    left_phase, right_phase = (
        torch.fft.rfft(each[..., 1].float())[..., 4] for each in (left, right)
    )
    errors_px = (right_phase / left_phase).angle() * 8 / torch.pi - gt_disparity_px[:, 0, :, 0]
    # A row that borders another band is blurred with it.
    inside = gt_disparity_px[:, 0, 2:, 0] == gt_disparity_px[:, 0, :-2, 0]
    assert errors_px[:, 1:-1][inside].abs().max() < 0.12
    assert errors_px[:, 1:-1][inside].mean().abs() < 0.01
    assert len(left_phase[:, 0].angle().mul(8 / torch.pi).round().unique()) >= CROP_MARGIN_PX
    assert left.float().mean((1, 2, 3)).std() > 5


def test_sky_stays_at_the_top_and_grey_stays_grey():
    batch = striped_batch(64, 32, 16)
    batch[3][:32] = batch[2][:32] <= 3
    batch[:2] = [each[..., :1].expand_as(each) for each in batch[:2]]
    left, _, gt_disparity_px, no_distance = augment_batch(3, batch, 0, CPU)
    flipped = gt_disparity_px[:, 0, 0, 0] > gt_disparity_px[:, 0, -1, 0]
    assert (bool(flipped[:32].any()), bool(flipped[32:].any())) == (False, True)
    assert torch.equal(no_distance[:32], gt_disparity_px[:32] <= 3)
    assert torch.equal(left[..., 0], left[..., 2])


def test_effects_depend_on_the_seed_and_the_step_and_not_on_the_ranks():
    batch = striped_batch(4, 16, 16)
    whole = augment_batch(1, batch, 5, CPU)
    second = augment_batch(1, [each[2:] for each in batch], 5, Ranks(CPU.device, 1, 2))
    torch.testing.assert_close(second, [each[2:] for each in whole], rtol=0, atol=0)
    assert not torch.equal(augment_batch(1, batch, 6, CPU)[0], whole[0])
    assert not torch.equal(augment_batch(2, batch, 5, CPU)[0], whole[0])
