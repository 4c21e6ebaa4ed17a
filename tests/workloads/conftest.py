import pytest
from support import fake_hub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with fake_hub.serving(monkeypatch, tmp_path / "hub") as served:
        yield served
