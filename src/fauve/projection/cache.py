"""Keep what has been built for each node and level of noise, within a limit of memory."""

import threading
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fauve.kernels.jit import Array
from fauve.kernels.parallel import one_blas_thread

Entries = TypeVar("Entries", bound=tuple[Array, ...])

# Noise is rounded to half an octave. A projection that is tuned a fifth too high or too low
# loses under 1% in accuracy.
_LEVELS_PER_OCTAVE = 2
_LOWEST_LEVEL, _N_LEVELS = -44, 56

_BUILT_AT_ONCE = 64


class _Store(NamedTuple):
    """Entries, and where each key's is. Slot 0 is spare, so that untouched memory means absent."""

    entries: Any
    slots: Array


class ProjectionCache(Generic[Entries]):
    """Entries that are built when first needed. When it is full it starts afresh.

    Args:
        build: given (n,) nodes and their (n,) noise, returns a named tuple of arrays with n rows.
            A row must not depend on the others, so that no result depends on what is kept.
        n_nodes: how many there are.
        unit: the noise that would drown the differences between the models.
        most_bytes: the limit. It is passed only if one call needs more.
    """

    def __init__(
        self, build: Callable[[Array, Array], Entries], n_nodes: int, unit: float, most_bytes: int
    ) -> None:
        self._build, self._n_nodes, self._unit = build, n_nodes, unit or 1.0
        self._sample: Any = build(np.zeros(1, int), np.full(1, self._unit))
        entry_bytes = sum(array.nbytes for array in self._sample)
        self.capacity = min(most_bytes // entry_bytes, _N_LEVELS * n_nodes)
        self._store, self._lock = self._empty_store(0), threading.Lock()

    def levels(self, noise: Array) -> Array:
        """Return the level that each noise is rounded to."""
        rungs = np.rint(_LEVELS_PER_OCTAVE * np.log2(noise / self._unit)) - _LOWEST_LEVEL
        return np.fmin(np.fmax(rungs, 0), _N_LEVELS - 1).astype(int)

    def fetch(self, nodes: Array, levels: Array) -> tuple[Entries, Array]:
        """Return stored entries, and the row in them of each node at its level."""
        keys, store = levels * self._n_nodes + nodes, self._store
        slots = store.slots[keys]
        if not slots.all():
            with self._lock, one_blas_thread():
                store = self._add_missing(np.unique(keys))
            slots = store.slots[keys]
        return store.entries, slots

    def _add_missing(self, keys: Array) -> _Store:
        missing = keys[self._store.slots[keys] == 0]
        if self.size + len(missing) >= len(self._store.entries[0]):
            # Other threads may still read the old store, so it is dropped and not overwritten.
            self._store, missing = self._empty_store(len(keys)), keys
        for first in range(0, len(missing), _BUILT_AT_ONCE):
            some = missing[first : first + _BUILT_AT_ONCE]
            levels, nodes = np.divmod(some, self._n_nodes)
            noise = self._unit * 2 ** ((levels + _LOWEST_LEVEL) / _LEVELS_PER_OCTAVE)
            slots = 1 + self.size + np.arange(len(some))
            for stored, built in zip(self._store.entries, self._build(nodes, noise), strict=True):
                stored[slots] = built
            self._store.slots[some] = slots
            self.size += len(some)
        return self._store

    def _empty_store(self, needed: int) -> _Store:
        self.size, rows = 0, 1 + max(self.capacity, needed)
        arrays = (np.empty((rows, *array.shape[1:]), array.dtype) for array in self._sample)
        return _Store(self._sample._make(arrays), np.zeros(_N_LEVELS * self._n_nodes, np.int32))
