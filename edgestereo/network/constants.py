"""Constants of the networks, shared by PyTorch and the native back end."""

Offset = tuple[int, int]

HALF_RANGE = 127.5  # of 8-bit pixel values
CONTRAST_FLOOR = 0.01
FEATURE_NORM_EPSILON = 1e-4
# Keeps the upper of the two interpolated levels inside the band.
BAND_EDGE_MARGIN = 1e-3
PICK_MAX_LOGIT = 8.0
PICK_SCORE_SCALE = 8.0
# Disparity differences to a neighbour are clamped to these before a layer reads them.
UPDATE_STEP_REACH_CELLS = 2
UPSAMPLER_STEP_REACH_PX = 8
UPSAMPLER_OWN_WEIGHT = 1 / 256
# Keeps the right one of the two interpolated pixels inside the row.
WARP_EDGE_MARGIN_PX = 0.01
# The difference in grey levels at which the photometric evidence reaches 0.5.
EVIDENCE_HALF_LEVEL = 8.0


def ring(distance: int, count: int = 8) -> list[Offset]:
    """Return (dy, dx) of the 4 or 8 neighbours at a distance, in row-major order."""
    steps = (-distance, 0, distance)
    around = [(dy, dx) for dy in steps for dx in steps if dy or dx]
    return [(dy, dx) for dy, dx in around if count == 8 or not (dy and dx)]
