"""Procedural scenes made of flat, textured cards."""
