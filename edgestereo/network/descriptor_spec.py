"""A retrieval network as frozen data (Ghodhbani, Kaaniche and Benazza-Benyahia, VISAPP 2021)."""

from typing import Literal, get_args

from edgestereo.formats.arrays import Size
from edgestereo.formats.records import Record
from edgestereo.network.spec import ArchitectureSpec

Backbone = Literal["resnet18", "resnet50"]
# Each view alone; both as the depth axis of a 3D ResNet; that, and a ResNet on disparity.
Method = Literal["lr", "3d", "3d-d"]
PAPER_SIZE = Size(480, 270)


class DescriptorSpec(Record):
    backbone: Backbone
    method: Method
    size: Size = PAPER_SIZE  # to which every pair is stretched
    stereo: ArchitectureSpec | None = None  # the network that gives `3d-d` its disparity

    @property
    def parts(self) -> int:
        """A descriptor is so many vectors of one length, whose distances are summed."""
        return 1 if self.method == "3d" else 2

    @property
    def part_length(self) -> int:
        return 512 if self.backbone == "resnet18" else 2048


PRETRAINED = {
    f"{backbone}-{method}": DescriptorSpec(backbone=backbone, method=method)
    for backbone in get_args(Backbone)
    for method in get_args(Method)
}
