"""Coloured point clouds as binary PLY."""

from edgestereo.formats.arrays import Array


def encode_ply(points_m: Array, colours: Array) -> bytes:
    """From (N, 3) float32 positions and (N, 3) uint8 RGB."""
    # Importing it takes longer than a depth map, so only those who want a cloud pay.
    import trimesh

    cloud = trimesh.PointCloud(points_m, colours) if len(points_m) else trimesh.Trimesh()
    return bytes(trimesh.exchange.ply.export_ply(cloud, encoding="binary"))
