"""Synthetic training scenes with exact ground truth: ray-traced here, and flat in `flat`."""
