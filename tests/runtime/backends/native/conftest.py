import platform

import pytest

from edgestereo.runtime.backends.native.builds import BUILDS
from tests.runtime.backends.native.runners import HARNESSES, HarnessRunner, InstalledRunner

_INSTALLED = {build.name: build for build in BUILDS.get(platform.machine(), ())}


@pytest.fixture(
    scope="session",
    params=[*_INSTALLED, *(pytest.param(name, marks=pytest.mark.slow) for name in HARNESSES)],
)
def runner(request, tmp_path_factory):
    if request.param in _INSTALLED:
        return InstalledRunner(_INSTALLED[request.param])
    return HarnessRunner(HARNESSES[request.param], tmp_path_factory.mktemp("harness"))
