import numpy as np
import pytest

from edgestereo.data.synthetic.materials import Palette
from edgestereo.data.synthetic.rendered_scenes import RenderedScenes
from edgestereo.data.synthetic.renderer import render_pair
from edgestereo.data.synthetic.store import SceneStore
from edgestereo.data.synthetic.tracer import Tracer
from edgestereo.data.synthetic.world import Camera, Frame, Lights, World
from tests.data.synthetic.support import BASELINE_M, CROP, FOCAL_PX, FRAME, HEIGHT_M


@pytest.fixture(scope="module")
def board_on_ground():
    """A board 5 m off, whose sides are at columns 67.5 and 107.5, under an open sky."""
    pytest.importorskip("embreex")
    rng = np.random.default_rng(0)
    frame = Frame(rng, Palette(rng))
    frame.box(frame.palette.new("rough"), (0, -0.5, 0), (2000, 1, 2000))
    frame.box(frame.palette.new("rough"), (0, 1, 5.005), (1, 2, 0.01))
    white = np.ones(3)
    lights = Lights(np.array([900.0, 900, 0]), white, 0.01, white, 1, white, white)
    camera = Camera(np.array([0, HEIGHT_M, 0]), np.eye(3), FOCAL_PX, FRAME)
    world = World(frame.parts, frame.palette, lights, camera)
    return render_pair(world, Tracer(world.parts), BASELINE_M)


@pytest.fixture(scope="module")
def scenes():
    pytest.importorskip("embreex")
    return RenderedScenes(SceneStore(0, FRAME), CROP, 48, seed=1, first_scenes=3)
