"""Rigs, their calibration files, and metric depth."""
