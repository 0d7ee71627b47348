import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pydantic import ValidationError

from edgestereo import ModelError
from edgestereo.export.graphs import plain_runner
from edgestereo.export.parity import measure_parity
from edgestereo.export.samples import parity_samples
from edgestereo.export.tracing import module_runner, trace_graph
from edgestereo.formats.arrays import Size
from edgestereo.models.signature import signature_of
from edgestereo.network.aggregation import occlusion_cue
from edgestereo.network.band import BandVolume, band_products, in_frame
from edgestereo.network.checkpoint import load_checkpoint
from edgestereo.network.model import StereoNetwork
from edgestereo.network.presets import PRESETS
from edgestereo.network.spec import ArchitectureSpec, GatedUpsamplerSpec
from edgestereo.network.upsampling import GatedUpsampler
from tests.support import TINY_ARCHITECTURE


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def changed(**parts):
    return ArchitectureSpec.model_validate(TINY_ARCHITECTURE | parts)


@pytest.mark.parametrize(("top", "block"), [(4, 16), (14, 16), (30, 8), (48, 64)])
def test_the_band_holds_the_plain_dot_products(top, block):
    left, right = torch.randn(2, 2, 8, 24, 5)
    band = band_products(left, right, top, block) * in_frame(24, top, left.device)
    padded = F.pad(right, (0, 0, top, 1))
    plain = torch.stack([(left * padded[:, :, k : k + 24]).sum(3) for k in range(top + 2)], 1)
    assert torch.allclose(band, plain, atol=1e-5)


@pytest.mark.parametrize(("levels", "width"), [(6, 9), (26, 4)])
def test_the_occlusion_cue_is_the_gap_to_the_best_rival(levels, width):
    band = torch.rand(2, levels, 3, width) * 2 - 1
    claimed = 2 * torch.arange(width) + torch.arange(levels)[:, None]
    plain = band.clone()
    for level, column in np.ndindex(levels, width):
        rivals = band.permute(0, 2, 1, 3)[:, :, claimed == claimed[level, column]]
        plain[:, level, :, column] -= rivals.amax(2)
    assert torch.allclose(occlusion_cue(band, levels), plain)


def test_a_look_up_interpolates_and_stops_at_the_bands_ends():
    disparities_px = (8 - torch.arange(10.0)).view(1, 10, 1, 1) * 4
    volume = BandVolume([disparities_px, -disparities_px], [1, 0], top=8, level_px=4)
    candidates_px = torch.tensor([100.0, -100.0]).view(1, 2, 1, 1)
    found = volume.look_up(torch.full((1, 1, 1, 1), 9.0), candidates_px).flatten()
    assert found.tolist() == pytest.approx([13, 9, 5, -9, 32, -4], abs=0.01)


@pytest.mark.parametrize("factor", [2, 4])
def test_upsampling_stays_among_the_neighbours(factor):
    upsampler = GatedUpsampler(GatedUpsamplerSpec(width=4), 2, 2, factor)
    coarse_px = torch.rand(1, 1, 5, 6) * 100
    fine_px = upsampler(coarse_px, *torch.randn(2, 1, 2, 5, 6) * 20)
    high, low = (
        F.interpolate(F.max_pool2d(x, 3, 1, 1), scale_factor=factor)
        for x in (coarse_px, -coarse_px)
    )
    assert ((fine_px <= high + 1e-3) & (fine_px >= -low - 1e-3)).all()
    assert not torch.allclose(fine_px, F.interpolate(coarse_px, scale_factor=factor), atol=1)


@pytest.mark.parametrize("name", ["zero", "zero-rt"])
def test_the_small_presets_keep_their_budget_and_range(name):
    assert StereoNetwork(PRESETS[name]).parameter_count <= 1_140_000
    assert PRESETS[name].max_disparity_px >= 192


@pytest.mark.parametrize(
    ("kind", "norm", "volume"),
    [("ghost", "batch", "band"), ("depthwise", "group", "all-pairs"), ("residual", "none", "band")],
)
def test_other_mixtures_of_parts_train_and_export(kind, norm, volume):
    layers = [{"kind": kind, "width": 10, "kernel": 5, "stride": s} for s in (2, 1, 2)]
    trunk = {"stem": {"kind": "plain", "width": 8, "stride": 2}, "layers": layers, "norm": norm}
    stride = 4 if volume == "band" else 8
    network = StereoNetwork(
        changed(
            features={"trunk": trunk, "stride": stride, "kernel": 1, "width": 8},
            context={"trunk": trunk},
            volume={"kind": volume},
        )
    )
    trace = network.trace(torch.rand(4, 3, 64, 64) * 255)
    sum(each.sum() for each in [*trace.estimates_px, trace.confidence_logits.correct]).backward()
    assert network.features.trunk.stem.layer[0].weight.grad.abs().sum() > 0
    module = network.with_iterations(2).eval()
    graph = trace_graph(module, signature_of(module.spec))
    samples = parity_samples(Size(130, 67), 1)
    assert measure_parity(plain_runner(graph), module_runner(module), samples).p99_px < 0.01


def test_a_spec_is_frozen_hashable_and_strict():
    spec = PRESETS["zero"]
    assert {spec} == {ArchitectureSpec.model_validate_json(spec.model_dump_json())}
    with pytest.raises(ValidationError, match="frozen"):
        spec.confidence = None
    with pytest.raises(ValidationError, match="Extra"):
        changed(confidense={})
    with pytest.raises(ValidationError, match="no output at stride 16"):
        changed(stages=[TINY_ARCHITECTURE["stages"][0] | {"levels": [{"width": 8}] * 2}])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-10], "not a whole"),
        (lambda content: content[:-400] + bytes(200) + content[-200:], "weights in .* are damaged"),
        (lambda content: content.replace(b'version\\":1', b'version\\":9'), "Upgrade"),
        (
            lambda content: content.replace(b'attention_width\\":4', b'attention_width\\":6'),
            "do not fit",
        ),
    ],
)
def test_a_damaged_checkpoint_is_refused(tiny_checkpoint, tmp_path, damage, message):
    (path := tmp_path / "bad.safetensors").write_bytes(damage(tiny_checkpoint.read_bytes()))
    with pytest.raises(ModelError, match=message):
        load_checkpoint(path)
