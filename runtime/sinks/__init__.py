"""Sinks for depth: files, recordings, the page, a window and ROS topics."""
