"""Stereo samples: data-set readers, synthetic scenes, augmentation and error metrics."""
