"""From the network's outputs to a result in the frame's own pixels."""

from edgestereo.geometry.photometric import photometric_confidence
from edgestereo.runtime.preprocess import Preprocessed
from edgestereo.runtime.result import DepthResult
from edgestereo.runtime.session import Session


def infer_depth(session: Session, pair: Preprocessed) -> DepthResult:
    """Run the network on a preprocessed pair, and undo the resizing and padding of its maps."""
    letterbox = pair.letterbox
    with session.borrow_outputs(pair.inputs) as outputs:
        maps = {name: letterbox.cropped(each) for name, each in outputs.items()}
        if "confidence" not in maps:
            maps["confidence"] = photometric_confidence(*pair.views, maps["disparity"])
        disparity_px = letterbox.disparity_px(maps["disparity"])
        confidence = letterbox.confidence(maps["confidence"])
        too_near = letterbox.too_near(maps.get("too_near"))
    if pair.valid_mask is not None:
        confidence *= pair.valid_mask
        too_near &= pair.valid_mask
    range_px = session.model.card.max_disparity_px
    limit_px = range_px and range_px * letterbox.frame_px_per_network_px
    return DepthResult(disparity_px, confidence, too_near, pair.left, pair.rig, limit_px)
