"""The spec of a retrieval network (Ghodhbani, Kaaniche and Benazza-Benyahia, VISAPP 2021)."""

from typing import Literal, get_args

from edgestereo.formats.arrays import Size
from edgestereo.formats.records import Record
from edgestereo.network.spec import ArchitectureSpec

Backbone = Literal["resnet18", "resnet50"]
# lr: a ResNet on each view. 3d: a 3D ResNet on both. 3d-d: that, plus a ResNet on disparity.
Method = Literal["lr", "3d", "3d-d"]
PAPER_SIZE = Size(480, 270)


class DescriptorSpec(Record):
    backbone: Backbone
    method: Method
    size: Size = PAPER_SIZE  # every pair is resized to this
    stereo: ArchitectureSpec | None = None  # the network that gives `3d-d` its disparity

    @property
    def parts(self) -> int:
        """The number of equally long vectors in a descriptor. Their distances are summed."""
        return 1 if self.method == "3d" else 2

    @property
    def part_length(self) -> int:
        return 512 if self.backbone == "resnet18" else 2048


PRETRAINED = {
    f"{backbone}-{method}": DescriptorSpec(backbone=backbone, method=method)
    for backbone in get_args(Backbone)
    for method in get_args(Method)
}
