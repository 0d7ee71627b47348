"""Casting rays at a scene's triangles with Embree. Vectors are (3, N) float32."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgestereo.data.synthetic.meshes import face_normals, unit
from edgestereo.data.synthetic.world import Part
from edgestereo.errors import needs_extra
from edgestereo.formats.arrays import Array, Mask

# Parts grow by up to this, so that coplanar faces do not z-fight differently in the two views.
_SIZE_JITTER_M = 4e-4


class Triangles(NamedTuple):
    """A scene's triangles, along the last axis of each array."""

    corners: Array  # (3 corners, 3, T)
    normals: Array  # (3 corners, 3, T)
    face: Array  # (3, T) unit normal
    tangents: Array  # (2, 3, T) axes of the part, along which its texture lies
    tone: Array
    part: Array
    material: Array


class Hits(NamedTuple):
    triangle: Array  # -1 for a miss
    distance: Array  # in lengths of the ray's direction; infinite for a miss
    weights: Array  # (2, N) barycentric weights of the second and third corners


def _instance_triangles(parts: Sequence[Part], numbers: list[int]) -> Triangles:
    """Return the triangles, in world coordinates, of parts that share a mesh."""
    mesh, number = parts[numbers[0]].mesh, np.array(numbers)
    _, *columns = zip(*(parts[each] for each in numbers), strict=True)
    material, centre_m, axes, size_m = map(np.array, columns)
    size_m = (size_m + _SIZE_JITTER_M * (number * 0.618 % 1)[:, None])[:, None]
    to_world, shape = axes.transpose(0, 2, 1), (len(numbers), -1, 3, 3)
    local_m = mesh.corners.reshape(-1, 3) * size_m
    corners = (local_m @ to_world + centre_m[:, None]).reshape(shape)
    normals = unit(mesh.normals.reshape(-1, 3) / size_m @ to_world).reshape(shape)
    face = face_normals(local_m.reshape(shape))
    along = np.array([[2, 1], [0, 2], [0, 1]])[np.abs(face).argmax(2)]
    tangents = to_world[np.arange(len(numbers))[:, None, None], along]
    per_triangle = np.broadcast_arrays(mesh.tones, number[:, None], material[:, None], face[..., 0])
    flat = [corners, normals, face @ to_world, tangents, *per_triangle[:3]]
    return Triangles(*(each.reshape(-1, *each.shape[2:]) for each in flat))


def _triangles_last(values: Array) -> Array:
    kind = np.float32 if values.dtype.kind == "f" else np.intp
    return np.ascontiguousarray(np.moveaxis(values, 0, -1), kind)


class Tracer:
    def __init__(self, parts: Sequence[Part]) -> None:
        with needs_extra("train", "Rendering scenes"):
            from embreex.mesh_construction import TriangleMesh
            from embreex.rtcore_scene import EmbreeScene

        by_mesh = defaultdict(list)
        for number, part in enumerate(parts):
            by_mesh[id(part.mesh)].append(number)
        groups = [_instance_triangles(parts, numbers) for numbers in by_mesh.values()]
        columns = [np.concatenate(column) for column in zip(*groups, strict=True)]
        self.triangles = Triangles(*map(_triangles_last, columns))
        self._scene = EmbreeScene()
        TriangleMesh(self._scene, columns[0].astype(np.float32))

    def cast(self, origins: Array, directions: Array) -> Hits:
        found = self._scene.run(*_as_rows(origins, directions), output=1)
        triangle = found["primID"].astype(np.intp)
        distance = np.where(triangle < 0, np.float32(np.inf), found["tfar"])
        return Hits(triangle, distance, np.stack([found["u"], found["v"]]))

    def blocked(self, origins: Array, steps: Array) -> Mask:
        """Return whether anything lies between each origin and origin + step."""
        lengths = np.ones(steps.shape[1], np.float32)
        found = self._scene.run(*_as_rows(origins, steps), dists=lengths, query="OCCLUDED")
        return np.asarray(found >= 0)


def _as_rows(origins: Array, directions: Array) -> list[Array]:
    origins = np.broadcast_to(origins.reshape(3, -1), directions.shape)
    return [np.stack(list(each), 1, dtype=np.float32) for each in (origins, directions)]
