import numpy as np

from edgestereo.formats.maps import encode_pfm
from tests.support import MIDDLEBURY_CALIB, save, shifted_pair

# The pair's disparity is 10. The truth is 20 in the top quarter, which is marked as occluded.
VISIBLE = np.arange(96)[:, None] * np.ones(192) >= 24


GT_DISPARITY_PX = np.where(VISIBLE, 10, 20).astype(np.float32)


def write_kitti(folder, names):
    images = [*shifted_pair(), GT_DISPARITY_PX * 256, GT_DISPARITY_PX * 256 * VISIBLE]
    for name, image in zip(names, images, strict=True):
        if name:
            save(
                folder / name / "000000_10.png",
                image if image.ndim == 3 else image.astype(np.uint16),
            )
    save(folder / names[0] / "000000_11.png", images[0])


def write_scene(folder, truth_folder=None, calibration=MIDDLEBURY_CALIB):
    for name, view in zip(("im0.png", "im1.png"), shifted_pair(), strict=True):
        save(folder / name, view)
    (folder / "calib.txt").write_text(calibration)
    save((truth_folder or folder) / "mask0nocc.png", np.where(VISIBLE, 255, 128).astype(np.uint8))
    ((truth_folder or folder) / "disp0GT.pfm").write_bytes(encode_pfm(GT_DISPARITY_PX))
