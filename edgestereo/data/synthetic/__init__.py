"""Ray-traced 3D scenes, the store that keeps them, and their replay with hazards."""
