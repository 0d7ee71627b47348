"""The C++ training kernels, against PyTorch's autograd."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from edgestereo.network.band import band_scores
from edgestereo.network.layers import normalise_channels
from edgestereo.network.model import StereoNetwork
from edgestereo.network.presets import PRESETS
from edgestereo.network.sampling import sample_linear
from edgestereo.network.upsampling import gated_mean
from edgestereo.runtime.backends.native.library import KernelsMissingError
from edgestereo.training import muon
from edgestereo.training.fast import kernels
from edgestereo.training.fast.mode import NativeKernelMode, native_kernels

CPU = torch.device("cpu")
LAYOUTS = {
    "planar": lambda x: x,
    "channels-last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "slice": lambda x: LAYOUTS["channels-last"](torch.cat([x, -x], 1))[:, : x.shape[1]],
}


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


def check(function, shapes, layout, *, replaced=True):
    arrange = LAYOUTS[layout]
    first, *others = (torch.randn(shape, requires_grad=True) for shape in shapes)
    plain = function(arrange(first), *others)
    with native_kernels(CPU, "fp32"):
        fast = function(arrange(first), *others)
    assert (fast.grad_fn.name() != plain.grad_fn.name()) == replaced
    gradient = arrange(torch.randn(plain.shape))
    results = [(y, *torch.autograd.grad(y, [first, *others], gradient)) for y in (fast, plain)]
    for found, wanted in zip(*results, strict=True):
        torch.testing.assert_close(found, wanted, rtol=0, atol=5e-5 * wanted.abs().max().item())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("widths", [(16, 32), (3, 24), (21, 1), (40, 18)])
@pytest.mark.parametrize("size_hw", [(13, 22), (4, 5)])
@pytest.mark.parametrize(
    "geometry", [(3, 1, 1), (1, 1, 0), (1, 2, 0), (3, 2, 1), (5, 1, 2), (6, 4, 1), (4, 4, 0)]
)
def test_convolutions(geometry, size_hw, widths, layout):
    (kernel, stride, padding), (width_in, width) = geometry, widths
    shapes = [(2, width_in, *size_hw), (width, width_in, kernel, kernel), (width,)]
    check(partial(F.conv2d, stride=stride, padding=padding), shapes, layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (partial(F.conv2d, padding=1), [(2, 16, 12, 12), (16, 16, 3, 3)]),
        (partial(band_scores, top=6, block=8), [(4, 32, 4, 10)]),
        (partial(band_scores, top=12, block=8), [(2, 16, 4, 6)]),
        (partial(normalise_channels, power=1, floor=0.1), [(2, 32, 3, 5)]),
        (partial(normalise_channels, power=2, floor=0.1), [(2, 32, 3, 5)]),
        (gated_mean, [(2, 32, 3, 5), (2, 8, 3, 5)]),
        (gated_mean, [(2, 64, 3, 5), (2, 4, 3, 5)]),
        (
            partial(sample_linear, position=torch.linspace(0, 5.99, 90).view(2, 3, 3, 5)),
            [(2, 7, 3, 5)],
        ),
    ],
)
def test_other_operations(function, shapes, layout):
    check(function, shapes, layout)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (partial(F.conv2d, groups=2), [(1, 16, 6, 6), (16, 8, 3, 3)]),
        (partial(F.conv2d, dilation=2), [(1, 16, 6, 6), (16, 16, 3, 3)]),
        (partial(F.conv2d, stride=(1, 2)), [(1, 16, 6, 6), (16, 16, 3, 3)]),
        (partial(band_scores, top=6, block=8), [(2, 5, 4, 10)]),
        (gated_mean, [(1, 16, 3, 5), (1, 8, 3, 5)]),
        (lambda volume, logit: sample_linear(volume, logit.sigmoid()), [(1, 3, 2, 2)] * 2),
    ],
)
def test_what_no_kernel_does_is_left_to_pytorch(function, shapes):
    check(function, shapes, "planar", replaced=False)


def test_a_position_that_overflowed_reads_nan():
    with NativeKernelMode():
        assert sample_linear(torch.ones(1, 3, 1, 1), torch.full((1, 1, 1, 1), torch.nan)).isnan()


@pytest.mark.parametrize("shape", [(32, 288), (18, 100), (70, 40), (1, 16)])
def test_orthogonalisation(shape):
    matrix = torch.randn(shape)
    wanted = muon.orthogonalise(matrix.double()).float()
    torch.testing.assert_close(muon.orthogonalise(matrix), wanted, rtol=0, atol=2e-5)


def test_training_goes_on_without_the_library(monkeypatch, caplog):
    def missing():
        raise KernelsMissingError("Install a compiler.")

    monkeypatch.setattr(kernels, "load_library", missing)
    monkeypatch.setattr(kernels, "_has_kernels", kernels._has_kernels.__wrapped__)
    check(F.conv2d, [(1, 16, 6, 6), (16, 16, 3, 3)], "planar", replaced=False)
    assert "Install a compiler." in caplog.text


def test_a_forward_pass_copies_nothing_from_the_host(monkeypatch):
    class NoHostTensors(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            tensors = filter(torch.is_tensor, tree_leaves(args))
            assert all(each.is_meta or each.ndim == 0 for each in tensors), func
            return func(*args, **kwargs or {})

    # Autocast does not know the meta device.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    network = StereoNetwork(PRESETS["zero-rt"]).to("meta").eval()
    view = torch.zeros(1, 64, 96, 3, dtype=torch.uint8, device="meta")
    with NoHostTensors():
        network(view, view)
