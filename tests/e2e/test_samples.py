import pytest

from tests.support.third_party import run_sample, sample_names


@pytest.mark.parametrize("name", sample_names())
async def test_aibrix_samples_run_on_our_crds(space, nodes, name):
    await run_sample(space, nodes, name)
