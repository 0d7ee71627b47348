"""ResNet-18 and ResNet-50 in two or three dimensions, with timm's parameter names."""

from collections import OrderedDict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgestereo.network.descriptor_spec import Backbone

_BLOCKS = {"resnet18": (2, 2, 2, 2), "resnet50": (3, 4, 6, 3)}
_CONV, _NORM = {2: nn.Conv2d, 3: nn.Conv3d}, {2: nn.BatchNorm2d, 3: nn.BatchNorm3d}
STEM_WIDTH = 64


class _FlatConv3d(nn.Conv3d):
    """A Conv3d that trains as a 2D convolution at a depth of one, with the same gradients."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or input.shape[2] > 1:
            return super().forward(input)
        middle = self.kernel_size[0] // 2
        weight = self.weight[:, :, middle]
        return F.conv2d(input.squeeze(2), weight, None, self.stride[1:], middle).unsqueeze(2)


def _conv(axes: int, width_in: int, width: int, kernel: int, stride: int = 1) -> nn.Module:
    kind = nn.Conv2d if axes == 2 else _FlatConv3d
    return kind(width_in, width, kernel, stride, kernel // 2, bias=False)


class _Block(nn.Module):
    def __init__(self, axes: int, width_in: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        shapes = [(width_in, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            shapes = [(width_in, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
        self.depth, self.width = len(shapes), shapes[-1][1]
        for number, shape in enumerate(shapes, 1):
            self.add_module(f"conv{number}", _conv(axes, *shape))
            self.add_module(f"bn{number}", _NORM[axes](shape[1]))
        self.downsample = nn.Sequential()
        if stride > 1 or width_in != self.width:
            self.downsample.extend(
                [_conv(axes, width_in, self.width, 1, stride), _NORM[axes](self.width)]
            )

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for number in range(1, self.depth + 1):
            y = self.get_submodule(f"conv{number}")(y.relu() if number > 1 else y)
            y = self.get_submodule(f"bn{number}")(y)
        return torch.relu(y + self.downsample(x))


class ResNet(nn.Module):
    """A ResNet without its classifier. With three axes it is that of Hara et al., CVPR 2018."""

    def __init__(self, backbone: Backbone, axes: int = 2, channels: int = 3) -> None:
        super().__init__()
        self.backbone, self.axes = backbone, axes
        stride: Any = (1, 2, 2)[-axes:]
        self.conv1 = _CONV[axes](channels, STEM_WIDTH, 7, stride, 3, bias=False)
        self.bn1 = _NORM[axes](STEM_WIDTH)
        width_in, stages = STEM_WIDTH, OrderedDict[str, nn.Module]()
        for index, count in enumerate(_BLOCKS[backbone]):
            stages[f"layer{index + 1}"] = blocks = nn.Sequential()
            for place in range(count):
                step = 2 if index and not place else 1
                block = _Block(axes, width_in, STEM_WIDTH << index, step, backbone == "resnet50")
                blocks.append(block)
                width_in = block.width
        self.stages = nn.Sequential(stages)

    def stem(self, x: Tensor) -> Tensor:
        pool = F.max_pool3d if self.axes == 3 else F.max_pool2d
        return pool(self.bn1(self.conv1(x)).relu(), 3, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        maps: Tensor = self.stages(self.stem(x))
        return maps

    def load_2d(self, state: dict[str, Tensor]) -> None:
        """Load 2D weights. In a 3D kernel they fill the middle slice; the rest only meets padding.

        For one input channel, the first layer's kernels are summed over the colours.
        """
        own = self.state_dict()
        for name, target in own.items():
            source = state[name.removeprefix("stages.")]
            if name == "conv1.weight" and target.shape[1] == 1:
                source = source.sum(1, keepdim=True)
            if target.ndim == 5:
                target = target.zero_()[:, :, target.shape[2] // 2]
            target.copy_(source)


class FoldedResNet(ResNet):
    """The 2D equivalent of a 3D ResNet on two views, which it takes as six channels.

    The stem's pooling leaves a depth of one, so later kernels use only their middle slice. In
    the stem, each of the two output depths reads each view through one slice.
    """

    def __init__(self, source: ResNet) -> None:
        super().__init__(source.backbone)
        state = source.state_dict()
        stem = state["conv1.weight"]
        state = {k: v[:, :, v.shape[2] // 2] if v.ndim == 5 else v for k, v in state.items()}
        middle = stem.shape[2] // 2
        slices = [[stem[:, :, middle + view - depth] for view in range(2)] for depth in range(2)]
        state["conv1.weight"] = torch.cat([torch.cat(views, 1) for views in slices])
        state |= {k: v.repeat(2) for k, v in state.items() if k.startswith("bn1.") and v.ndim}
        self.conv1 = nn.Conv2d(6, 2 * STEM_WIDTH, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(2 * STEM_WIDTH)
        self.load_state_dict(state)

    def stem(self, x: Tensor) -> Tensor:
        both = super().stem(x)
        return torch.maximum(both[:, :STEM_WIDTH], both[:, STEM_WIDTH:])
