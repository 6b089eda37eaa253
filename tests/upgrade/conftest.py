"""Each test here runs once for each release."""

import pytest

from tests.upgrade.releases import RELEASES, unpack


@pytest.fixture(scope="package", params=RELEASES)
def release(request, tmp_path_factory):
    return unpack(request.param, tmp_path_factory.mktemp(request.param))
