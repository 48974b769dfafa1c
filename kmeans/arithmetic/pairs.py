"""A cache of the distances between items, within a memory budget. NaN marks a cache miss."""

import numpy as np

from kmeans.protocols import Floats, Ints

_EMPTY_KEY = -1
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ / golden ratio (Fibonacci hashing).


class PairCache:
    """Dense columns for some centers, and a hash table for other pairs. Nothing is evicted.

    ``items`` and ``centers`` are arrays of indices below ``item_count`` that broadcast together.
    `add_centers` allows higher indices for the centers.
    """

    def __init__(self, item_count: int, is_symmetric: bool, memory: int) -> None:
        self.is_symmetric = is_symmetric
        self._item_count = item_count
        self._memory = memory
        # Slot 0 stays NaN, and serves every center that has no column.
        self._columns = np.full((1, item_count), np.nan)
        self._slots = np.zeros(item_count, np.intp)
        self._column_count = 0
        self._table = _HashTable()
        self._is_in_table = np.zeros(item_count, bool)

    def add_centers(self, count: int) -> None:
        """Append ``count`` indices for centers that are not items."""
        self._slots = np.pad(self._slots, (0, count))
        self._is_in_table = np.pad(self._is_in_table, (0, count))

    def get(self, items: Ints, centers: Ints) -> Floats:
        """The cached distances."""
        distances = self._columns.take(self._slots[centers] * self._item_count + items)
        if self.is_symmetric and self._slots[items].any():
            indices = self._slots[items] * self._item_count + centers
            transposed = self._columns.take(indices, mode="clip")
            np.fmin(distances, transposed, out=distances, where=centers < self._item_count)
        if len(self._table):
            misses = np.isnan(distances) & self._is_in_table[items] & self._is_in_table[centers]
            if misses.any():
                distances[misses] = self._table.get(self.compute_keys(items, centers)[misses])
        return distances

    def put(self, items: Ints, centers: Ints, distances: Floats) -> None:
        """Store the distances of distinct, uncached pairs, as far as the memory allows."""
        if 8 * self._item_count * (len(self._slots) + 1) <= self._memory:
            self.reserve_columns(np.flatnonzero(np.bincount(centers.ravel())))
        slots = self._slots[centers]
        if slots.all():
            self._columns.put(slots * self._item_count + items, distances)
            return
        items, centers, slots = np.broadcast_arrays(items, centers, slots)
        is_hashed = slots == 0
        memory = min(self._memory - self._columns.nbytes, self._memory // 2)
        keys = self.compute_keys(items[is_hashed], centers[is_hashed])
        self._table.put(keys, distances[is_hashed], memory)
        self._is_in_table[items[is_hashed]] = True
        self._is_in_table[centers[is_hashed]] = True
        self._columns[slots[~is_hashed], items[~is_hashed]] = distances[~is_hashed]

    def reserve_columns(self, centers: Ints) -> None:
        """Allocate a column for each of some distinct centers, as far as the memory allows."""
        capacity = (self._memory - self._table.nbytes) // (8 * self._item_count) - 1
        capacity = min(len(self._slots), capacity)
        added = centers[self._slots[centers] == 0][: max(0, capacity - self._column_count)]
        first_slot = self._column_count + 1
        self._column_count += len(added)
        if self._column_count >= len(self._columns):
            # In place, so that growth never takes twice the memory.
            slot_count = 1 + min(self._column_count * 3 // 2, capacity)
            self._columns.resize((slot_count, self._item_count), refcheck=False)
        self._columns[first_slot : self._column_count + 1] = np.nan
        self._slots[added] = first_slot + np.arange(len(added))

    def find_reserved(self) -> Ints:
        """The centers that have a column."""
        return np.flatnonzero(self._slots)

    def compute_keys(self, items: Ints, centers: Ints) -> Ints:
        """An integer for each pair. Under a symmetric distance, the order does not affect it."""
        if self.is_symmetric:
            low = np.minimum(items, centers)
            return np.asarray(low + self._item_count * np.maximum(items, centers).astype(np.int64))
        return items + self._item_count * centers.astype(np.int64)


class _HashTable:
    """Maps integer keys to floats, with linear probing."""

    def __init__(self) -> None:
        self._allocate_slots(1)

    def __len__(self) -> int:
        return self._count

    @property
    def nbytes(self) -> int:
        return 2 * self._keys.nbytes * bool(self._count)

    def get(self, keys: Ints) -> Floats:
        slots = self._hash_keys(keys)
        pending = np.arange(len(keys))
        while len(pending):
            stored_keys = self._keys[slots[pending]]
            pending = pending[(stored_keys != keys[pending]) & (stored_keys != _EMPTY_KEY)]
            slots[pending] = (slots[pending] + 1) % len(self._keys)
        return self._values[slots]

    def put(self, keys: Ints, values: Floats, memory: int) -> None:
        """Insert new keys, as far as the table can grow within ``memory`` bytes."""
        max_size = memory // 24  # 16 bytes a slot, plus the old table during a rehash.
        required_size = min(2 * (self._count + len(keys)), max_size)
        if required_size > len(self._keys):
            is_occupied = self._keys != _EMPTY_KEY
            entries = self._keys[is_occupied], self._values[is_occupied]
            self._allocate_slots(min(2 * required_size, max_size))
            self._insert_entries(*entries)
        free_count = 3 * len(self._keys) // 4 - self._count
        self._insert_entries(keys[:free_count], values[:free_count])

    def _allocate_slots(self, size: int) -> None:
        self._keys = np.full(size, _EMPTY_KEY)
        self._values = np.full(size, np.nan)
        self._count = 0

    def _insert_entries(self, keys: Ints, values: Floats) -> None:
        slots = self._hash_keys(keys)
        self._count += len(keys)
        while len(keys):
            is_empty = self._keys[slots] == _EMPTY_KEY
            self._keys[slots[is_empty]] = keys[is_empty]
            is_stored = self._keys[slots] == keys  # Of the keys that collide, one gets the slot.
            self._values[slots[is_stored]] = values[is_stored]
            keys = keys[~is_stored]
            values = values[~is_stored]
            slots = (slots[~is_stored] + 1) % len(self._keys)

    def _hash_keys(self, keys: Ints) -> Ints:
        hashes = keys.astype(np.uint64) * _HASH_MULTIPLIER >> np.uint64(32)
        return (hashes * np.uint64(len(self._keys)) >> np.uint64(32)).astype(np.intp)
