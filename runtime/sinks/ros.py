"""Publishing depth, the left view, their camera and points to ROS 2."""

from typing import Any

import numpy as np

from edgestereo.errors import CalibrationError
from edgestereo.formats.arrays import Array, FloatMap, size_of
from edgestereo.geometry.depth import points_from_depth
from edgestereo.geometry.rig import Rig
from edgestereo.runtime.result import DepthFilter, DepthFrame
from edgestereo.runtime.ros import RosNode, as_data
from edgestereo.runtime.sinks.base import Sink

DEFAULT_FRAME = "camera_left_optical_frame"
NEEDS_RIG = "ROS output is in metres, and needs a calibration. Give --calib."
# As PCL packs it: colour is the bytes of a float32.
_POINT = np.dtype([("xyz", "<f4", 3), ("bgra", "u1", 4)])


class RosSink(Sink):
    """Publishes each frame. A message is made only while its topic has a subscriber."""

    def __init__(
        self, depth_filter: DepthFilter, namespace: str, frame_id: str | None, *, reliable: bool
    ) -> None:
        self._depth_filter, self._ros = depth_filter, RosNode("edgestereo", namespace)
        self._frame_id = frame_id
        kinds = self._kinds = self._ros.messages
        self._publishers = {
            topic: self._ros.node.create_publisher(kind, topic, self._ros.qos(reliable=reliable))
            for topic, kind in {
                "depth/image_rect": kinds.Image,
                "depth/camera_info": kinds.CameraInfo,
                "left/image_rect": kinds.Image,
                "left/camera_info": kinds.CameraInfo,
                "points": kinds.PointCloud2,
            }.items()
        }

    def write(self, frame: DepthFrame) -> None:
        frame_id = self._frame_id or frame.frame_id or DEFAULT_FRAME
        if (rig := frame.rig) is None:
            raise CalibrationError(NEEDS_RIG)
        makers = {
            "depth/image_rect": lambda: self._image(self._rep_117_depth_m(frame), "32FC1"),
            "left/image_rect": lambda: self._image(frame.left, "rgb8"),
            "points": lambda: self._cloud(self._depth_filter.depth_m(frame), frame.left, rig),
        }
        for topic, publisher in self._publishers.items():
            if publisher.get_subscription_count():
                message = makers[topic]() if topic in makers else self._info(rig)
                stamp, message.header.frame_id = message.header.stamp, frame_id
                stamp.sec, stamp.nanosec = divmod(frame.timestamp_ns, 10**9)
                publisher.publish(message)

    def _rep_117_depth_m(self, frame: DepthFrame) -> FloatMap:
        """Return depth as ROS defines it: -Inf is too near, +Inf too far, and NaN unknown."""
        return self._depth_filter.depth_m(frame, infinities=True)

    def _image(self, pixels: Array, encoding: str) -> Any:
        width, height = size_of(pixels)
        step, data = pixels[0].nbytes, as_data(pixels)
        return self._kinds.Image(
            width=width, height=height, encoding=encoding, step=step, data=data
        )

    def _info(self, rig: Rig) -> Any:
        assert rig.size is not None, "a frame's rig has its size"
        matrices = {"k": rig.matrix(), "r": np.eye(3), "p": rig.projection(), "d": np.zeros(5)}
        lists = {key: each.ravel().tolist() for key, each in matrices.items()}
        return self._kinds.CameraInfo(**rig.size._asdict(), distortion_model="plumb_bob", **lists)

    def _cloud(self, depth_m: FloatMap, colours: Array, rig: Rig) -> Any:
        """Make a cloud that is organised as the image is, with NaN where there is no depth."""
        points, field = np.zeros(depth_m.shape, _POINT), self._kinds.PointField
        points["xyz"], points["bgra"][..., 2::-1] = points_from_depth(depth_m, rig), colours
        return self._kinds.PointCloud2(
            **size_of(depth_m)._asdict(),
            fields=[
                field(name=name, offset=4 * place, datatype=field.FLOAT32, count=1)
                for place, name in enumerate(("x", "y", "z", "rgb"))
            ],
            point_step=_POINT.itemsize,
            row_step=points[0].nbytes,
            data=as_data(points),
            is_dense=False,
        )

    def close(self) -> None:
        self._ros.close()
