"""Random surface materials for the ray tracer."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from edgestereo.data.synthetic.atlas import KINDS, pick_texture
from edgestereo.data.synthetic.random_values import log_uniform, one_of
from edgestereo.formats.arrays import Array


class Material(NamedTuple):
    colour: Array  # RGB from 0 to 1, as displayed; its square is the albedo
    pattern: int  # a texture of the bank
    contrast: float
    chroma: float  # the fraction of its textures' colour saturation that it keeps
    texel_px: float  # a texel's size in the image, at the material's typical depth
    stretch: float  # of the pattern along its rows, as in wood
    grain: int  # a finer texture over the pattern
    grain_contrast: float
    gloss: float  # the strength of specular highlights
    shininess: float  # their exponent
    mirror: float  # the reflectance at normal incidence


class _Kind(NamedTuple):
    textures: str
    contrast: tuple[float, float]
    grain_contrast: tuple[float, float]
    level: tuple[float, float]
    saturation: float
    gloss_chance: float = 0.0
    mirror_chance: float = 0.0
    tint: tuple[float, float, float] = (1, 1, 1)


_KINDS = {
    "blank": _Kind("noise", (0.002, 0.02), (0.002, 0.02), (0.55, 0.95), 0.07, 0.2),
    "plain": _Kind("noise", (0.008, 0.07), (0.005, 0.05), (0.15, 0.95), 0.5, 0.6, 0.1),
    "print": _Kind("print", (0.1, 0.45), (0.01, 0.06), (0.35, 0.8), 0.45, 0.4, 0.04),
    "rough": _Kind("noise", (0.04, 0.25), (0.03, 0.28), (0.3, 0.8), 0.15, 0.15),
    "tiles": _Kind("tiles", (0.04, 0.3), (0.015, 0.1), (0.4, 0.9), 0.1, 0.3, 0.1, (1, 0.94, 0.9)),
    "wood": _Kind("noise", (0.04, 0.2), (0.02, 0.1), (0.3, 0.9), 0.08, 0.6, 0.1, (1, 0.8, 0.6)),
    "metal": _Kind("noise", (0.01, 0.1), (0.01, 0.05), (0.2, 0.8), 0.08, 1, 0.25),
    "dark": _Kind("noise", (0.03, 0.2), (0.02, 0.12), (0.1, 0.25), 0.08, 0.5),
    "paint": _Kind("noise", (0.004, 0.04), (0.004, 0.02), (0.15, 0.95), 0.4, 1, 0.9),
    "glass": _Kind("any", (0.02, 0.3), (0.004, 0.02), (0.08, 0.3), 0.08, 1, 1),
    "road": _Kind("noise", (0.015, 0.12), (0.025, 0.2), (0.35, 0.65), 0.03, 0.3, 0.04),
    "leaf": _Kind("noise", (0.1, 0.35), (0.1, 0.4), (0.3, 0.6), 0.14, 0.2, 0, (0.8, 1, 0.55)),
    "grass": _Kind("noise", (0.08, 0.25), (0.12, 0.45), (0.35, 0.6), 0.14, 0, 0, (0.9, 1, 0.6)),
}  # fmt: skip
_COMMON = ("plain", "plain", "print", "print", "print", "rough", "wood", "metal", "tiles", "dark")
_TEXTURES_PER_KIND = 7


class Palette:
    """One scene's materials. They share a few textures, which keeps its atlas small."""

    def __init__(self, rng: Generator) -> None:
        self.materials: list[Material] = []
        self._rng = rng
        self._textures = {
            kind: [pick_texture(rng, kind) for _ in range(_TEXTURES_PER_KIND)] for kind in KINDS
        }

    def new(self, *kinds: str) -> int:
        """Add a material of one of `kinds`, or of any common kind, and return its number."""
        rng, kinds = self._rng, kinds or _COMMON
        kind = _KINDS[name := one_of(rng, kinds)]
        hue = np.exp(rng.normal(0, kind.saturation * rng.uniform(0.1, 1.3), 3)) * kind.tint
        mirrors = rng.random() < kind.mirror_chance
        material = Material(
            colour=hue / hue.max() * rng.uniform(*kind.level),
            pattern=one_of(rng, self._textures[kind.textures]),
            contrast=log_uniform(rng, *kind.contrast),
            chroma=1.0 if name == "print" else log_uniform(rng, 0.05, 0.6),
            texel_px=log_uniform(rng, 0.6, 2.4),
            stretch=log_uniform(rng, 4, 16) if name == "wood" else 1.0,
            grain=one_of(rng, self._textures["noise"]),
            grain_contrast=log_uniform(rng, *kind.grain_contrast),
            gloss=log_uniform(rng, 0.03, 0.7) * (rng.random() < kind.gloss_chance),
            shininess=log_uniform(rng, 8, 150),
            mirror=log_uniform(rng, 0.01, 0.12) * mirrors,
        )
        self.materials.append(material)
        return len(self.materials) - 1
