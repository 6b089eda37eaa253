import pytest

from tests.cli.stage import Stage


@pytest.fixture
def stage(sandbox, namespace) -> Stage:
    return Stage(sandbox, namespace)
