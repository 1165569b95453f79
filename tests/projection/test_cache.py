from typing import NamedTuple

import numpy as np

from fauve.projection.cache import ProjectionCache


class Entry(NamedTuple):
    node: np.ndarray
    noise: np.ndarray


def counting_cache(most_bytes):
    built = []

    def build(nodes, noise):
        built.extend(nodes)
        return Entry(nodes.astype(float), noise)

    cache = ProjectionCache(build, 100, 1.0, most_bytes)
    built.clear()
    return cache, built


def test_an_entry_is_built_when_first_needed_and_only_once():
    cache, built = counting_cache(1 << 20)
    for _ in range(2):
        stored, slots = cache.fetch(
            np.array([5, 7, 5]), cache.levels(np.array([0.01, 0.01, 0.0101]))
        )
    assert built == [5, 7]
    assert stored.node[slots].tolist() == [5, 7, 5]
    np.testing.assert_allclose(stored.noise[slots], 0.01, rtol=0.19)


def test_a_full_cache_stays_within_its_memory_and_gives_the_same_entries(rng):
    cache, _ = counting_cache(16 * 20)
    for _ in range(30):
        nodes = rng.integers(100, size=8)
        stored, slots = cache.fetch(nodes, cache.levels(np.full(8, 0.5)))
        assert stored.node[slots].tolist() == nodes.tolist()
        assert sum(array.nbytes for array in stored) <= 16 * 21
