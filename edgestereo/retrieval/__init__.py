"""Stereo image retrieval: descriptors, their training and evaluation, and an index of pairs."""
