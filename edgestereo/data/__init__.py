"""Stereo samples: procedural scenes, benchmark folders, and the metrics that score them."""
