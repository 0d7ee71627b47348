"""Hazards: obstacles that stereo tends to read as far, drawn as anti-aliased planes."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic import hazard_shapes as shapes
from edgestereo.data.synthetic.cropping import pixel_grid
from edgestereo.data.synthetic.flat.rendering import Plane, View
from edgestereo.data.synthetic.hazard_shapes import Shape
from edgestereo.data.synthetic.hazard_textures import Texture, blank, patterned, textured
from edgestereo.data.synthetic.random_values import log_uniform, one_of
from edgestereo.data.synthetic.textures import apply_gain
from edgestereo.formats.arrays import Size, size_of

_Kind = tuple[Callable[[Generator, Size], Shape], tuple[Callable[[Generator], Texture], ...]]
_MOSTLY_BLANK, _ANY = (blank, blank, textured), (blank, textured, patterned)
_IN_RANGE: tuple[_Kind, ...] = (
    *[(shapes.wires, (blank,))] * 6,
    *[(shapes.poles, _MOSTLY_BLANK)] * 2,
    *[(shapes.bars, (blank, blank, blank, textured))] * 3,
    *[(shapes.fence, _MOSTLY_BLANK)] * 3,
    *[(shapes.mesh, (blank,))] * 2,
    (shapes.at_left_border, (blank, textured, textured)),
    # The same boards as those past the range, so that a pattern alone never means "too near".
    *[(shapes.board, (*_ANY, patterned))] * 2,
    (shapes.wide_board, (*_ANY, patterned)),
    (shapes.board, (patterned,)),
    (shapes.wide_board, (patterned,)),
)
_TOO_NEAR: tuple[_Kind, ...] = (
    *[(shapes.board, _ANY)] * 6,
    *[(shapes.wide_board, (*_ANY, patterned))] * 5,
    (shapes.poles, _MOSTLY_BLANK),
    (shapes.fence, _MOSTLY_BLANK),
)
_BORDER_CHANCE = 0.4
# A rail that stands just before its background is easier to miss than a near one.
_CLOSE_TO_SCENE_CHANCE = 0.3
# With no example of a hedge before a hedge, the network takes the near one for an occlusion.
_CAMOUFLAGE_CHANCE = 0.3
# A pattern just past the range also matches within it, one period off. Only its ends disagree.
_ALIASING_CHANCE = 0.35


class Obstacle(NamedTuple):
    shape: Shape
    texture: Texture
    plane: Plane  # its disparity over the left view
    rim_shade: float = 0.0  # darkening at its outline, which makes it look round
    border: tuple[float, Texture] | None = None  # its width in pixels, and its own texture


def add_hazards(rng: Generator, left: View, right: View, max_disparity_px: float) -> None:
    """Draw one to three obstacles in place. Most are much nearer than the scene, and in range."""
    size = size_of(left.colours)
    scene_px = min(float(np.quantile(left.disparity_px[::8, ::8], 0.75)), 0.8 * max_disparity_px)
    # Past half the crop's width, the right view would seldom show the obstacle.
    nearest_px = 0.95 * min(max_disparity_px, max(0.5 * size.width, scene_px + 30))
    shares = rng.uniform(0.05, 1, one_of(rng, (1, 1, 1, 2, 2, 3)))
    if rng.random() < _CLOSE_TO_SCENE_CHANCE:
        shares *= 0.15
    for share in np.sort(shares).tolist():
        disparity_px = scene_px + share * (nearest_px - scene_px)
        max_swing_px = min(0.3 * disparity_px, max_disparity_px - disparity_px)
        draw_obstacle(_obstacle(rng, _IN_RANGE, size, disparity_px, max_swing_px), left, right)


def add_too_near(rng: Generator, left: View, right: View, max_disparity_px: float) -> None:
    """Draw a surface in place, all of which is nearer than the range."""
    size = size_of(left.colours)
    if rng.random() < _ALIASING_CHANCE:
        draw_obstacle(_aliasing_board(rng, size, max_disparity_px), left, right)
        return
    disparity_px = max_disparity_px * (1 + log_uniform(rng, 0.05, 1.2))
    max_swing_px = 0.6 * (disparity_px - max_disparity_px)
    obstacle = _obstacle(rng, _TOO_NEAR, size, disparity_px, max_swing_px)
    if rng.random() < _CAMOUFLAGE_CHANCE:
        obstacle = Obstacle(obstacle.shape, textured(rng), obstacle.plane)
        draw_obstacle(_wall_behind(rng, obstacle, left, max_disparity_px), left, right)
    draw_obstacle(obstacle, left, right)


def _aliasing_board(rng: Generator, size: Size, max_disparity_px: float) -> Obstacle:
    """Return a patterned board just past the range, placed so that both views show most of it."""
    disparity_px = max_disparity_px * rng.uniform(1.05, 1.3)
    middle_px = (min(disparity_px, size.width) + size.width) / 2
    centre = middle_px * rng.uniform(0.85, 1.1), size.height * rng.uniform(0.3, 0.7)
    return Obstacle(shapes.board(rng, size, centre), patterned(rng), Plane(disparity_px))


def _wall_behind(
    rng: Generator, obstacle: Obstacle, left: View, max_disparity_px: float
) -> Obstacle:
    """Return a wall in range that hides most of the scene, in the obstacle's own texture."""
    scene_px = float(np.quantile(left.disparity_px[::8, ::8], 0.9))
    plane = Plane(min(scene_px + 1, 0.8 * max_disparity_px))
    across_px, down_px = rng.uniform(40, 200, 2).tolist()
    return Obstacle(
        lambda x, _: np.ones_like(x),
        lambda x, y: obstacle.texture(x + across_px, y + down_px),
        plane,
    )


def _obstacle(
    rng: Generator, kinds: tuple[_Kind, ...], size: Size, disparity_px: float, max_swing_px: float
) -> Obstacle:
    """Return an obstacle whose disparity in the left view is `disparity_px` +- `max_swing_px`."""
    outline, textures = one_of(rng, kinds)
    swing_px = min(max_swing_px, 0.2 * min(size)) * one_of(rng, (0, 0.3, 1, 1))
    across_px, down_px = (rng.uniform(-1, 1, 2) * (0.7, 0.3) * swing_px).tolist()
    corner_px = disparity_px - across_px - down_px
    plane = Plane(corner_px, 2 * across_px / size.width, 2 * down_px / size.height)
    rim_shade = rng.uniform(0.1, 0.6) * (rng.random() < 0.35)
    shape, texture = outline(rng, size), one_of(rng, textures)
    obstacle = Obstacle(shape, texture(rng), plane, rim_shade)
    # A calibration target has a plain border, and is often the first thing held up to a rig.
    if texture is patterned and rng.random() < _BORDER_CHANCE:
        return obstacle._replace(border=(log_uniform(rng, 5, 45), blank(rng)))
    return obstacle


def draw_obstacle(obstacle: Obstacle, left: View, right: View) -> None:
    """Draw into both views in place, with a depth test. Disparity is that of pixel centres."""
    corner_px, per_column, per_row = obstacle.plane
    x, y = pixel_grid(size_of(left.colours))
    # The right view's column x shows the left view's column u, where x = u - disparity(u).
    for view, u in ((left, x), (right, (x + corner_px + per_row * y) / (1 - per_column))):
        inside_px = obstacle.shape(u, y)
        column, row, columns, rows = cv2.boundingRect((inside_px > -0.5).view(np.uint8))
        if not columns:
            continue
        box = np.s_[row : row + rows, column : column + columns]
        inside_px, colours = inside_px[box], obstacle.texture(u[box], y[box])
        if obstacle.border:
            border_px, paint = obstacle.border
            within = (inside_px - border_px + 0.5).clip(0, 1)
            colours = cv2.blendLinear(colours, paint(u[box], y[box]), within, 1 - within)
        if obstacle.rim_shade:
            gain = 1 - obstacle.rim_shade / (1 + np.maximum(inside_px, 0) / 2)
            colours = apply_gain(colours, gain)
        disparity_px = corner_px + per_column * u[box] + per_row * y[box]
        in_front = disparity_px > view.disparity_px[box]
        alpha = (inside_px + 0.5).clip(0, 1) * in_front
        view.colours[box] = cv2.blendLinear(colours, view.colours[box], alpha, 1 - alpha)
        np.copyto(view.disparity_px[box], disparity_px, where=alpha >= 0.5)
