import pytest
from support import fake_hub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with fake_hub.serving(monkeypatch, tmp_path / "hub") as served:
        yield served


@pytest.fixture
def no_export(monkeypatch):
    def prepare(*_, **__):
        pytest.fail("an export was begun")

    monkeypatch.setattr("perfsuite.sdk.onnx_export.cached_export", prepare)
