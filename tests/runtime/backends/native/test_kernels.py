"""Each kernel beside its PyTorch module, on every build. No size is a multiple of a vector's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import randn

from edgestereo.network import (
    aggregation,
    band,
    confidence,
    encoders,
    gru,
    layers,
    stage,
    updates,
    upsampling,
)
from edgestereo.network.model import StereoNetwork, stack_views
from edgestereo.network.presets import PRESETS
from edgestereo.network.spec import (
    BandSpec,
    ContrastStemSpec,
    EvidenceConfidenceSpec,
    GatedUpsamplerSpec,
    GruLevelSpec,
    LayerSpec,
    PropagationUpdateSpec,
)
from edgestereo.runtime.backends.native import confidence as native_confidence
from edgestereo.runtime.backends.native import cost_volume, disparity, resample
from edgestereo.runtime.backends.native import encoders as native_encoders
from edgestereo.runtime.backends.native import gru as native_gru
from edgestereo.runtime.backends.native.network import add_network
from edgestereo.search.space import FAMILIES
from tests.runtime.backends.native.support import Comparison, randomised
from tests.support import shifted_pair

SIZES = [(1, 1), (2, 3), (7, 53)]


@pytest.fixture
def native(runner):
    torch.manual_seed(0)
    return Comparison(runner)


@pytest.mark.parametrize("size", [*SIZES, (9, 48), (5, 101)])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (1, 2), (3, 1), (3, 2), (5, 1), (9, 2)])
def test_a_convolution_of_several_inputs(native, size, kernel, stride):
    inputs, pairs = [randn(1, channels, *size) for channels in (5, 16, 19)], []
    for channels in (1, 17, 40, 80):
        module = randomised(layers.conv(40, channels, kernel, stride))
        given = [native.blocked(each) for each in inputs]
        found = native.module(module).convolve(given, channels, kernel, stride=stride)
        pairs.append((found, module(torch.cat(inputs, 1))))
    native.check(*pairs)


@pytest.mark.parametrize("kind", native_encoders.LAYERS)
@pytest.mark.parametrize(
    ("width", "kernel", "stride"), [(10, 3, 1), (21, 3, 1), (10, 5, 1), (24, 3, 2), (10, 5, 2)]
)
def test_an_encoder_layer(native, kind, width, kernel, stride):
    spec, source = (
        LayerSpec(kind=kind, width=width, kernel=kernel, stride=stride),
        randn(1, 10, 6, 26),
    )
    module = randomised(layers.LayerChain(10, [spec], "batch"))
    found = native_encoders.LAYERS[kind](native.module(module) / 0, native.blocked(source), spec)
    native.check((found, module(source)))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("channels", [6, 48])
def test_the_contrast_stem(native, size, channels):
    module = randomised(encoders.ContrastStem(ContrastStemSpec(width=channels)))
    module.colour[0].weight /= 100
    image = torch.randint(256, (4 * size[0], 4 * size[1], 3), dtype=torch.uint8)
    found = native_encoders.contrast_stem(native.module(module), image.numpy(), channels)
    native.check((found, module(image.permute(2, 0, 1)[None].float())))


@pytest.mark.parametrize("size", SIZES)
def test_changes_of_layout_and_size(native, size):
    coarse, fine = randn(1, 21, *size), randn(1, 21, 2 * size[0], 2 * size[1])
    program, bilinear = native.program, F.interpolate(coarse, scale_factor=2.0, mode="bilinear")
    native.check(
        (resample.to_planar(program, native.blocked(coarse)), coarse),
        (resample.to_blocked(program, native.planar(coarse)), coarse),
        (
            resample.enlarge_nearest(program, native.blocked(coarse)),
            F.interpolate(coarse, scale_factor=2.0),
        ),
        (
            resample.add_enlarged(program, native.blocked(fine), native.blocked(coarse)),
            fine + bilinear,
        ),
        (resample.halve(program, native.planar(fine)), F.avg_pool2d(fine, 2)),
        (native_gru.pool(program, native.blocked(fine)), F.avg_pool2d(fine, 3, 2, 1)),
        tolerance=1e-6,
    )


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("gate_kernel", "candidate_kernel"), [(1, 3), (3, 1), (5, 5)])
def test_the_gru(native, size, gate_kernel, candidate_kernel):
    spec = GruLevelSpec(width=10, gate_kernel=gate_kernel, candidate_kernel=candidate_kernel)
    module = randomised(gru.ConvGru(spec, 7, 12))
    # The large ones saturate the gates.
    context, inputs = randn(1, 7, *size) * 30, [randn(1, 9, *size), randn(1, 3, *size)]
    hidden, biases = module.start(context)
    found = native_gru.ConvGru(native.module(module), spec, native.blocked(context))
    for _ in range(2):
        hidden = module(hidden, biases, inputs)
        found.update([native.blocked(each) for each in inputs])
    native.check((found.hidden, hidden))


@pytest.mark.parametrize("size", [*SIZES, (29, 5)])
def test_aggregation_and_the_occlusion_cue(native, size):
    module = randomised(aggregation.Aggregator(7, 18))
    raw, context = torch.rand(1, 22, *size) * 2 - 1, randn(1, 7, *size) * 2
    expected = module(raw, context)
    found = cost_volume.aggregate(
        native.module(module), native.planar(raw), native.blocked(context), 18
    )
    mixed, cue = cost_volume.mark_occlusion(native.program, found, 0.3)
    expected_cue = aggregation.occlusion_cue(expected, 22)
    native.check((found, expected), (cue, expected_cue), (mixed, expected + 0.3 * expected_cue))


@pytest.mark.parametrize("size", [(8, 8), (8, 56)])
@pytest.mark.parametrize("range_px", [16, 208])
def test_the_cost_volume_and_its_best_match(native, size, range_px):
    spec = BandSpec(max_disparity_px=range_px, attention_width=4)
    feature_spec = PRESETS["zero"].features.model_copy(update={"width": 11})
    module = randomised(band.BandCostVolume(spec, feature_spec, 7))
    features, context = randn(2, 11, *size) + 1, randn(1, 7, size[0] // 2, size[1] // 2)
    expected = module(features - features.mean(1, keepdim=True), {8: context})
    maps = map(native.blocked, (*features.split(1), context))
    start_px, volumes = cost_volume.match(native.module(module), *maps, spec, 4)
    pairs = [(start_px, expected.initial_disparity_px)]
    for stride, volume in volumes.items():
        bands = expected.lookups[stride].stack.chunk(len(volume.windows), 1)
        pairs += zip([each for each, _ in volume.windows], bands, strict=True)
    native.check(*pairs)


def look_up_case(native, size, distances):
    spec, radii = PropagationUpdateSpec(width=9, distances=distances), [3, 1]
    module = randomised(updates.PropagationUpdate(spec, 10, 6, 8))
    module.head.weight *= 50
    bands = [torch.rand(1, 10, *size) for _ in radii]
    volume = cost_volume.CostVolume(list(zip(map(native.planar, bands), radii, strict=True)), 4)
    return spec, module, band.BandLookup(bands, radii, 8, 4), volume


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("distances", [(2,), (1, 16)])
def test_look_ups_and_the_neighbour_pick(native, size, distances):
    spec, module, expected_volume, volume = look_up_case(native, size, distances)
    # Some lie outside the band, on both sides.
    disparity_px, hidden = torch.rand(1, 1, *size) * 60 - 15, randn(1, 6, *size)
    motion, advance = module(disparity_px, expected_volume)
    weights = native.module(module)
    observation = disparity.observe(weights, native.planar(disparity_px), volume, spec, 8)
    advanced_px = disparity.advance(weights, observation, native.blocked(hidden), spec, 8)
    native.check((observation.motion, motion), (advanced_px, advance(hidden)), tolerance=2e-3)


def test_a_disparity_that_is_not_finite_reads_inside_the_band_and_stays_visible(native):
    spec, module, _, volume = look_up_case(native, (1, 4), (1,))
    disparity_px = torch.tensor([np.nan, np.inf, -np.inf, 3e38]).view(1, 1, 1, 4)
    weights = native.module(module)
    observation = disparity.observe(weights, native.planar(disparity_px), volume, spec, 8)
    advanced_px = disparity.advance(
        weights, observation, native.blocked(randn(1, 6, 1, 4)), spec, 8
    )
    scores, found_px = native.run(observation.scores, advanced_px)
    assert ((scores >= 0) & (scores <= 1)).all()
    assert not np.isfinite(found_px).any()


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("factor", "neighbours", "kernel"), [(2, 8, 1), (4, 4, 1), (8, 8, 3), (16, 4, 1)]
)
def test_upsampling_and_confidence(native, size, factor, neighbours, kernel):
    spec = GatedUpsamplerSpec(width=9, kernel=kernel, neighbours=neighbours)
    upsampler = randomised(upsampling.GatedUpsampler(spec, 5, 6, factor))
    upsampler.gates.weight *= 10
    head = randomised(confidence.ConfidenceHead(18, 5, factor))
    disparity_px = torch.rand(1, 1, *size) * 20
    state = [randn(1, channels, *size) for channels in (5, 6, 7)]
    given = [native.blocked(each) for each in state]
    found_px = disparity.upsample(
        native.module(upsampler), native.planar(disparity_px), given[:2], spec, factor
    )
    sure = native_confidence.plain_confidence(native.module(head), given, 5, factor)
    native.check(
        (found_px, upsampler(disparity_px, *state[:2])),
        (sure, head([stage.StageResult([], *state)], None).probabilities()[0]),
        tolerance=5e-4,
    )


@pytest.mark.parametrize("size", [(2, 2), (6, 26)])
def test_confidence_from_photometric_evidence(native, size):
    surround = [LayerSpec(kind="conv", width=9), LayerSpec(kind="residual", width=5, stride=2)]
    spec = EvidenceConfidenceSpec(width=10, surround=surround)
    head = randomised(confidence.EvidenceConfidenceHead(spec, [12, 9]))
    for layer in (head.from_evidence, head.correct, head.too_near):
        layer.weight *= 8
    height, width = 8 * size[0], 8 * size[1]
    views = shifted_pair(5, width=width, height=height)
    # Some matches lie outside the right view, on both sides.
    disparity_px = 5 + randn(1, 1, height, width) ** 3
    states = [
        [randn(1, channels, scale * size[0], scale * size[1]) for _ in range(3)]
        for scale, channels in ((1, 4), (2, 3))
    ]
    given = [[native.blocked(each) for each in state] for state in states]
    found = native_confidence.evidence_confidence(
        native.module(head), given, views, native.planar(disparity_px), spec
    )
    results = [stage.StageResult([disparity_px], *state) for state in states]
    stacked = stack_views(*(torch.from_numpy(view[None]) for view in views))
    native.check(*zip(found, head(results, stacked).probabilities(), strict=True))


@pytest.mark.parametrize("seed", range(6))
def test_any_network_of_the_zero_families_search(native, seed):
    family, rng = FAMILIES[("zero", "zero-rt")[seed % 2]], np.random.default_rng(seed)
    genes = {
        name: choices[rng.integers(len(choices))] for name, (_, choices) in family.genes.items()
    }
    spec, views = family.build(genes), shifted_pair(9, width=96, height=64, seed=seed)
    network = randomised(StereoNetwork(spec))
    network.features.trunk.stem.colour[0].weight /= 100
    outputs = add_network(module := native.module(network), spec, *views)
    module.check_all_read()
    expected = network(*(torch.from_numpy(view[None]) for view in views))
    for found, wanted in zip(native.run(*outputs.values()), expected, strict=True):
        assert np.abs(found[0] - wanted.numpy()).mean() < 1e-3 * wanted.std()
