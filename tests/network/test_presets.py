import pytest

from edgestereo.network.architecture_file import read_architecture_file
from edgestereo.network.model import StereoNetwork
from edgestereo.network.presets import PRESETS, raft_stereo
from edgestereo.search.space import FAMILIES
from tests.support import (
    ROOT,
)


@pytest.mark.parametrize("name", ["zero", "zero-rt"])
def test_the_small_presets_keep_their_budget_and_range(name):
    assert StereoNetwork(PRESETS[name]).parameter_count <= 1_140_000
    assert PRESETS[name].max_disparity_px >= 192


@pytest.mark.parametrize("name", ["zero", "zero-rt"])
def test_a_shipped_network_is_its_familys_start_with_the_changes_that_it_states(name):
    found = read_architecture_file(ROOT / f"edgestereo/network/searched/{name}.json")
    family, changed = FAMILIES[name], found.found_by["changed_genes"]
    assert changed.keys() <= family.genes.keys()
    spec = family.build(family.start | changed)
    assert spec.with_iterations(PRESETS[name].stage_iterations()) == PRESETS[name]


def test_the_realtime_variant_of_raft_stereo_is_the_published_one():
    published = raft_stereo(stride=8, gru_widths=(128, 128), shared_backbone=True, slow_fast=True)
    assert PRESETS["raft-stereo-rt"] == published
