import cv2
import numpy as np

from edgestereo.data.synthetic.flat.scenes import ProceduralScenes
from edgestereo.data.synthetic.textures import PHOTOGRAPHS
from edgestereo.formats.arrays import Size


def test_the_ground_truth_carries_the_right_view_onto_the_left():
    scenes, errors = ProceduralScenes(Size(192, 96), 48, seed=3), {-1: [], 0: [], 1: []}
    for index in range(8):
        left, right, _ = scenes._scene(index)
        rows, columns = np.indices((96, 192), np.float32)
        for offset_px, found in errors.items():
            place = columns - left.disparity_px + offset_px, rows, cv2.INTER_LINEAR
            visible = np.abs(cv2.remap(right.disparity_px, *place) - left.disparity_px) < 0.5
            found.append(np.abs(cv2.remap(right.colours, *place) - left.colours)[visible].mean())
    assert np.median(errors[0]) < 0.5 * min(np.median(errors[-1]), np.median(errors[1]))


def test_a_mirrored_scene_keeps_its_truth_with_its_left_view():
    scenes = ProceduralScenes(Size(96, 64), 32, seed=3)
    assert np.array_equal(scenes[48].disparity_px, scenes._scene(0)[1].disparity_px[:, ::-1])


def test_scenes_depend_on_seed_and_index_alone_and_keep_to_their_range():
    def scenes(seed, **options):
        return ProceduralScenes(Size(128, 64), 32, seed=seed, **options)

    assert np.array_equal(scenes(1)[5].right, scenes(1)[5].right)
    assert not np.array_equal(scenes(1)[5].right, scenes(2)[5].right)
    gt_px = np.array([scenes(1)[index].disparity_px for index in range(10)])
    assert gt_px.min() >= 0
    assert np.mean(gt_px <= 32) > 0.99
    assert max(scenes(1, too_near_share=1)[index].disparity_px.max() for index in range(4)) > 36
    assert not any("motorcycle" in name for name in PHOTOGRAPHS)
