"""Stereo image retrieval: descriptors, their training and scores, and an index of pairs."""
