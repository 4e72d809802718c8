import gc
import warnings

import numpy as np
import pytest

import whatwhere as ww
from whatwhere._storage.cache import Cache
from whatwhere._storage.memory import parse_size


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-5], lambda b: b[:3], lambda b: b[:200] + b"x" + b[201:]]
)
def test_a_damaged_entry_is_made_again(damage):
    cache = Cache()
    cache.store("key", {"a": np.zeros(99)})
    assert cache.arrays("key", dict)["a"].sum() == 0
    (cache.folder / "key").write_bytes(damage((cache.folder / "key").read_bytes()))
    assert cache.arrays("key", lambda: {"a": np.ones(99)})["a"].sum() == 99


def test_a_failed_write_leaves_nothing():
    def fill_the_disk():
        with cache.create("key") as writer:
            writer.write(b"half")
            raise OSError("full")

    cache = Cache()
    with pytest.raises(OSError, match="full"):
        fill_the_disk()
    assert not list(cache.folder.iterdir())


def test_the_least_recently_used_go_first(monkeypatch):
    import os

    monkeypatch.setenv("WHATWHERE_CACHE_LIMIT", "25kB")
    cache = Cache()
    for age, key in enumerate("abc"):
        cache.store(key, {"x": np.zeros(1000)})
        os.utime(cache.folder / key, (age, age))
    cache.load("a")
    cache.store("d", {"x": np.zeros(1000)})
    assert sorted(path.name for path in cache.folder.iterdir()) == ["a", "c", "d"]


def test_scores_outlive_the_features_of_later_models(monkeypatch):
    monkeypatch.setenv("WHATWHERE_CACHE_LIMIT", "25MB")
    cache = Cache()
    cache.store("scores", {"x": np.zeros(1000)})
    for key in "abc":
        cache.store(key, {"x": np.zeros(11_000_000, np.uint8)})
    assert "scores" in cache
    assert sum(key in cache for key in "abc") == 2


def test_sizes():
    assert [parse_size(s) for s in ("8GB", "1,5 g", "2MiB", 7)] == [8e9, 1.5e9, 2**21, 7]
    with pytest.raises(ww.InputError, match="like 8GB"):
        parse_size("8")


def test_an_entry_caught_in_a_cycle_closes_its_file_without_a_warning():
    Cache().store("key", {"a": np.ones(3)})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cycle = [Cache().open("key")]
        cycle.append(cycle)
        del cycle
        gc.collect()
    assert not caught
