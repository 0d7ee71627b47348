"""Comparing a PyTorch module with the kernel calls that implement it."""

import numpy as np
import torch

from edgestereo.network.weights import fold_batch_norms
from edgestereo.runtime.backends.native.parameters import Module
from edgestereo.runtime.backends.native.program import Program


def randomised(module):
    """Batch norms get statistics that are not the identity."""
    for each in module.modules():
        if isinstance(each, torch.nn.BatchNorm2d):
            for values in (each.running_mean, each.bias):
                torch.nn.init.normal_(values, std=0.2)
            for values in (each.running_var, each.weight):
                torch.nn.init.uniform_(values, 0.5, 1.5)
    return module.eval().requires_grad_(False)


class Comparison:
    """Maps are (1, C, H, W) torch tensors, as the network's modules take them."""

    def __init__(self, runner):
        self._runner, self.program = runner, Program(runner.lanes)

    def module(self, torch_module):
        state = {f"m.{name}": each.numpy() for name, each in torch_module.state_dict().items()}
        return Module(self.program, fold_batch_norms(state)) / "m"

    def planar(self, values):
        return self._filled(self.program.planar, values)

    def blocked(self, values):
        return self._filled(self.program.blocked, values)

    def _filled(self, make, values):
        _, channels, height, width = values.shape
        tensor = make(height, width, channels)
        pixels = tensor.pin()
        # The junk past a row's end must reach no result.
        tensor.buffer.array[...] = np.nan
        padded = np.pad(values[0].numpy(), [(0, -channels % tensor.lanes), (0, 0), (0, 0)])
        pixels[...] = padded.reshape(-1, tensor.lanes, height, width).transpose(2, 0, 3, 1)
        return tensor

    def run(self, *tensors):
        pinned = [tensor.pin() for tensor in tensors]
        self._runner(self.program)
        return [
            pixels.transpose(1, 3, 0, 2).reshape(1, -1, each.height, each.width)[:, : each.channels]
            for each, pixels in zip(tensors, pinned, strict=True)
        ]

    def check(self, *pairs, tolerance=1e-4):
        """Each pair is a tensor of the program, and what PyTorch gave for it."""
        tensors, expected = zip(*pairs, strict=True)
        for found, wanted in zip(self.run(*tensors), expected, strict=True):
            assert found.shape == wanted.shape
            np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance, equal_nan=False)
