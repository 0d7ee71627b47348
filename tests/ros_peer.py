"""Publishes a stereo camera, runs `edgestereo live --ros` on it, and prints what came back."""

import json
import subprocess
import sys
import time

import numpy as np
import rclpy
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image, PointCloud2

views = np.load(sys.argv[1])
rclpy.init()
node, heard, stamps = rclpy.create_node("peer"), {}, []
topics = {
    "depth/image_rect": Image,
    "left/image_rect": Image,
    "depth/camera_info": CameraInfo,
    "points": PointCloud2,
}
for topic, kind in topics.items():
    node.create_subscription(kind, f"/robot/{topic}", lambda m, t=topic: heard.update({t: m}), 2)
latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
publishers = [
    (
        node.create_publisher(Image, f"/{side}/image_raw", qos),
        node.create_publisher(CameraInfo, f"/{side}/camera_info", latched),
    )
    for side, qos in {"left": 5, "right": qos_profile_sensor_data}.items()
]
sources = ["ros:/left/image_raw", "ros:/right/image_raw"]
options = ["--model", "zero-rt", "--ros", "--ros-namespace", "/robot", "--min-depth-m", "3"]
live = subprocess.Popen(
    [sys.executable, "-m", "edgestereo", "live", *sources, *options], stdout=sys.stderr
)
deadline = time.monotonic() + 120
while len(heard) < len(topics) and time.monotonic() < deadline and live.poll() is None:
    stamps.append(stamp := node.get_clock().now().to_msg())
    for side, (images, infos) in enumerate(publishers):
        height, width, _ = views[side].shape
        bgr = views[side][..., ::-1].tobytes()
        image = Image(width=width, height=height, encoding="bgr8", step=3 * width, data=bgr)
        image.header.stamp, image.header.frame_id = stamp, f"camera{side}"
        matrix = np.array([[500, 0, 95.5], [0, 500, 47.5], [0, 0, 1]])
        projection = np.column_stack([matrix, [-50 * side, 0, 0]])
        info = CameraInfo(width=width, height=height, distortion_model="plumb_bob", d=[0.0] * 5)
        info.k, info.r, info.p = matrix.ravel(), np.eye(3).ravel(), projection.ravel()
        images.publish(image)
        if len(stamps) == 1:
            infos.publish(info)
    until = time.monotonic() + 0.1
    while time.monotonic() < until:
        rclpy.spin_once(node, timeout_sec=0.02)
subscribed = [
    each.qos_profile.reliability.name
    for side in ("left", "right")
    for each in node.get_subscriptions_info_by_topic(f"/{side}/image_raw")
]
live.terminate()
status = live.wait()
depth, left, info, cloud = (heard[topic] for topic in topics)
fields = {each.name: ("<u4" if each.name == "rgb" else "<f4", each.offset) for each in cloud.fields}
points = np.frombuffer(cloud.data, fields).reshape(cloud.height, cloud.width)
report = {
    "status": status,
    "subscribed": subscribed,
    "too_near": bool(np.isneginf(np.frombuffer(depth.data, "<f4")).mean() > 0.05),
    "encodings": [depth.encoding, left.encoding],
    "frames": sorted({each.header.frame_id for each in heard.values()}),
    "stamped_at_capture": all(each.header.stamp in stamps for each in heard.values()),
    "depth_m": float(np.nanmedian(np.frombuffer(depth.data, "<f4"))),
    "point_z_m": float(np.nanmedian(points["z"])),
    "point_rgb": int(points["rgb"][50, 100]),
    "left_is_rgb": bytes(left.data) == views[0].tobytes(),
    "focal_px": info.p[0],
}
print(json.dumps(report))
