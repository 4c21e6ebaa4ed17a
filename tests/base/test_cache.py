import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from perfsuite.base.cache import Cache
from perfsuite.errors import CaseError


def write_model(folder):
    (folder / "model").write_text("weights")


def test_two_builders_of_one_key_build_once(tmp_path):
    someone_waits = threading.Event()
    cache = Cache(tmp_path, lambda kind, _: kind == "waiting" and someone_waits.set())
    builds = []

    def build(folder):
        builds.append(someone_waits.wait(60))
        write_model(folder)

    with ThreadPoolExecutor(2) as pool:
        folders = set(pool.map(lambda _: cache.fetch("exports", "key", build), range(2)))
    assert builds == [True]
    assert (folders.pop() / "model").read_text() == "weights"


def test_a_failed_build_leaves_no_entry(tmp_path):
    def fail(folder):
        (folder / "model").write_text("wei")
        raise OSError("disk full")

    cache = Cache(tmp_path, pytest.fail)
    with pytest.raises(OSError, match="disk full"):
        cache.fetch("exports", "key", fail)
    assert (cache.fetch("exports", "key", write_model) / "model").read_text() == "weights"


@pytest.mark.parametrize(
    ("name", "text"), [("model", "wei"), ("model", "WEIGHTS"), ("../manifest.json", "{")]
)
def test_a_damaged_file_is_named_and_built_again(tmp_path, name, text):
    notes = []
    cache = Cache(tmp_path, lambda _, note: notes.append(note))
    damaged = (cache.fetch("exports", "key", write_model) / name).resolve()
    damaged.write_text(text)
    assert (cache.fetch("exports", "key", write_model) / "model").read_text() == "weights"
    assert notes == [f"cache file {damaged} is damaged, so it was built again"]


def test_an_unusable_cache_folder_says_how_to_choose_another(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(CaseError, match="PERFSUITE_CACHE_DIR"):
        Cache(tmp_path / "file", pytest.fail).fetch("exports", "key", write_model)
