"""Sources of stereo frames: cameras, streams, videos, image files and ROS topics."""
