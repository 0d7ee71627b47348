"""Shading ray hits: textures, lights and reflections. Vectors and colours are (3, N) float32."""

from typing import Any, NamedTuple

import numpy as np

from edgestereo.data.synthetic.atlas import Atlas
from edgestereo.data.synthetic.materials import Material
from edgestereo.data.synthetic.tracer import Hits, Tracer
from edgestereo.data.synthetic.world import World
from edgestereo.formats.arrays import Array

_GRAIN_FINENESS = 2.7
_MAX_ANISOTROPY = 5
# Reflections have no shadows. They get these fractions of the key and of the ambient light.
_REFLECTED_VISIBILITY = np.array([[0.5], [0.8]], np.float32)


def dot(first: Array, second: Array) -> Array:
    return np.asarray(first[0] * second[0] + first[1] * second[1] + first[2] * second[2])


def normalised(vectors: Array) -> Array:
    return np.asarray(vectors / np.sqrt(dot(vectors, vectors) + 1e-20))


def column(vector: Array) -> Array:
    return vector.astype(np.float32)[:, None]


class Surface(NamedTuple):
    """The points that rays hit. A miss has arbitrary values, and must be masked."""

    point_m: Array
    face: Array  # the unit normal, on the ray's side
    offset_point_m: Array  # a point just off the surface, where secondary rays start


def surface_at(tracer: Tracer, origins: Array, rays: Array, hits: Hits) -> Surface:
    distance = np.where(hits.triangle < 0, np.float32(1), hits.distance)
    point_m, face = origins + rays * distance, tracer.triangles.face.take(hits.triangle, 1)
    face *= -np.sign(dot(face, rays))
    return Surface(point_m, face, point_m + face * (5e-4 * distance + 5e-4))


class Shader:
    def __init__(self, world: World, tracer: Tracer, depths_m: Array) -> None:
        """`depths_m` is each material's typical depth, which sets the scale of its texture."""
        self._tracer, self._lights, self._camera = tracer, world.lights, world.camera
        columns: list[Any] = [np.array(each) for each in zip(*world.palette.materials, strict=True)]
        materials = Material(*columns)
        numbers, slots = np.unique([materials.pattern, materials.grain], return_inverse=True)
        self._atlas = Atlas(numbers.tolist())
        texels_per_m = world.camera.focal_px / (materials.texel_px * depths_m)
        self._table = np.vstack([
            np.transpose(materials.colour), slots.reshape(2, -1), materials.contrast,
            materials.grain_contrast, texels_per_m / materials.stretch, texels_per_m,
            materials.chroma, materials.gloss, materials.shininess, materials.mirror,
        ]).astype(np.float32)  # fmt: skip
        # The key light has its stated strength at a typical point of the scene.
        typical_m = world.camera.position_m + world.camera.axes[:, 2] * np.median(depths_m)
        self._key_reach_m2 = float(np.sum((world.lights.key_position_m - typical_m) ** 2))

    def shade(
        self, origins: Array, rays: Array, hits: Hits, visibility: Array, *, mirrors: bool = True
    ) -> Array:
        """Return linear RGB. `visibility` (2, N) is the unblocked key and ambient light."""
        triangles, lights = self._tracer.triangles, self._lights
        surface = surface_at(self._tracer, origins, rays, hits)
        material = self._table.take(triangles.material.take(hits.triangle), 1)
        gloss, shininess, mirror = material[-3:]
        first, second, third = triangles.normals.take(hits.triangle, 2)
        normal = first + (second - first) * hits.weights[0] + (third - first) * hits.weights[1]
        normal = normalised(normal) * np.sign(dot(normal, surface.face))
        view = normalised(rays)
        facing = -dot(normal, view)
        reflected = view + normal * (2 * facing)

        to_key = column(lights.key_position_m) - surface.point_m
        falloff = 2 * self._key_reach_m2 / (self._key_reach_m2 + dot(to_key, to_key))
        to_key = normalised(to_key)
        lambert = np.maximum(dot(normal, to_key), 0)
        key = column(lights.key_colour) * (visibility[0] * falloff * lambert)
        from_above = 0.75 + 0.25 * normal[1] + 0.12 * normal[0]
        ambient = column(lights.ambient) * (from_above * (0.14 + 0.86 * visibility[1]))
        highlight = gloss * np.exp(np.maximum(shininess * (dot(reflected, to_key) - 1), -20))
        colours = self._albedo(material, rays, hits, surface) * (key + ambient)
        colours += key * highlight

        hit = hits.triangle >= 0
        if mirrors and len(shiny := np.flatnonzero(hit & (mirror > 0))):
            starts, directions = surface.offset_point_m.take(shiny, 1), reflected.take(shiny, 1)
            found = self._tracer.cast(starts, directions)
            reflection = self.shade(starts, directions, found, _REFLECTED_VISIBILITY, mirrors=False)
            # Schlick's approximation, weakened for surfaces that are not perfectly smooth.
            reflectance = mirror[shiny] * (1 + 6 * (1 - facing[shiny].clip(0, 1)) ** 4)
            colours[:, shiny] += (reflection - colours[:, shiny]) * reflectance
        if hit.all():
            return np.asarray(colours)
        height = np.sqrt(np.abs(view[1]))
        sky = column(lights.horizon) + column(lights.zenith - lights.horizon) * height
        return np.asarray(np.where(hit, colours, sky))

    def _albedo(self, material: Array, rays: Array, hits: Hits, surface: Surface) -> Array:
        triangles, camera = self._tracer.triangles, self._camera
        pattern, grain, contrast, grain_contrast = material[3:7]
        tangents = triangles.tangents.take(hits.triangle, 2).swapaxes(0, 1) * material[7:9]
        offset = (triangles.part.take(hits.triangle) * 37 % 512).astype(np.float32)
        position = dot(tangents, surface.point_m) + offset
        # How far the texture moves with a step of one pixel across, and one up.
        from_camera = surface.point_m - column(camera.position_m)
        pixel_m = np.sqrt(dot(from_camera, from_camera) / dot(rays, rays)) / camera.focal_px
        slide = dot(tangents, rays) / np.minimum(dot(surface.face, rays), -1e-4)
        across, up = (
            (dot(tangents, axis) - slide * dot(surface.face, axis)) * pixel_m
            for axis in camera.axes.T[:2].astype(np.float32)
        )
        lengths = [np.sqrt(each[0] ** 2 + each[1] ** 2) for each in (across, up)]
        major, longest = np.where(lengths[0] > lengths[1], across, up), np.maximum(*lengths)
        width = np.maximum(np.minimum(*lengths), longest / _MAX_ANISOTROPY)
        coarse = self._atlas.look_up(pattern, position, major, width)
        fine = self._atlas.look_up(grain, *(x * _GRAIN_FINENESS for x in (position, major, width)))
        texture = contrast * coarse + grain_contrast * fine
        texture = texture[1] + (texture - texture[1]) * material[9]
        colour = material[:3] * triangles.tone.take(hits.triangle)
        return np.asarray((colour * np.maximum(1 + texture, 0.1)) ** 2)
