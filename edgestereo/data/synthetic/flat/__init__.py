"""Procedural scenes made of flat, textured surfaces."""
