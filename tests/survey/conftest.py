import pytest

from tests.survey.builders import Desk


@pytest.fixture
def desk(tmp_path, monkeypatch, capsys) -> Desk:
    monkeypatch.chdir(tmp_path)
    return Desk(monkeypatch, capsys)
