"""Memoization of the distances between items, for a distance that runs the user's code."""

import marshal
import threading
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import Rows, concatenate_parts, split_range, to_indices
from kmeans.arithmetic.pairs import PairCache
from kmeans.backends.chunked.mapper import Mapper
from kmeans.backends.objects.shard import MAX_BATCH_ENTRIES, ObjectShard
from kmeans.backends.shard import Shard
from kmeans.backends.state import Centers
from kmeans.capabilities.traits import DistanceTraits
from kmeans.data.items import to_object_array
from kmeans.protocols import Floats, Ints

_NO_ID = -1
_MIN_COLUMN_ROWS = 2048  # A request for this many rows is taken as part of a whole column.
# One call of a batched distance may include pairs that are not needed, to save further calls.
_MAX_SURPLUS_FRACTION = 0.1
_MAX_SURPLUS_PAIRS = 64
_EXACT_TYPES = frozenset({str, bytes, int, bool, type(None), np.str_})
_MARSHALED_TYPES = frozenset({str, bytes, int, bool, float, type(None)})
_MARSHAL_VERSION = 2  # The output of later versions depends on reference counts.


class DistanceCache:
    """The distances computed so far between some items. Duplicate items share an id."""

    def __init__(self, items: NDArray[Any], traits: DistanceTraits, memory: int) -> None:
        self._is_numeric = items.ndim == 2 and items.dtype != object
        self._get_argument = traits.get_argument
        ids: dict[Hashable, int] = {}
        self.ids = np.array([ids.setdefault(key, len(ids)) for key in map(self._get_key, items)])
        self._ids_by_key = ids
        index_type = np.int32 if len(items) < 1 << 31 else np.int64
        self.rows: Ints = np.unique(self.ids, return_index=True)[1].astype(index_type)
        """The first row with each id. Workers are sent two of these for each call."""
        self.sites = to_object_array([])
        """The centers that are not items. Their ids follow those of the items."""
        self.pairs = PairCache(len(ids), traits.is_symmetric, memory)
        self.has_zero_diagonal = False
        self.lock = threading.Lock()  # A result keeps its cache, and threads may share a result.

    def add_sites(self, sites: Centers) -> None:
        """Give an id to each of these centers that has none."""
        new_sites = {}
        for site in sites:
            key = self._get_key(site)
            if key not in self._ids_by_key:
                self._ids_by_key[key] = len(self._ids_by_key)
                new_sites[key] = site
        self.sites = to_object_array([*self.sites, *new_sites.values()])
        self.pairs.add_centers(len(new_sites))

    def find_ids(self, centers: Centers) -> Ints:
        """The id of each center that is an item or a site, and `_NO_ID` for the others."""
        return np.array([self._ids_by_key.get(key, _NO_ID) for key in map(self._get_key, centers)])

    def get_distances(self, ids: Ints, center_ids: Ints) -> Floats:
        """The cached distances, with NaN for each miss. The arguments broadcast together."""
        distances = self.pairs.get(ids, center_ids)
        if self.has_zero_diagonal:
            distances[ids == center_ids] = 0
        return distances

    def reserve_columns(self, row_count: int, center_ids: Ints) -> None:
        """Allocate dense columns if a request for ``row_count`` rows suggests that they fill up."""
        if row_count >= min(len(self.rows) / 2, max(_MIN_COLUMN_ROWS, 4 * len(center_ids))):
            self.pairs.reserve_columns(center_ids)

    def _get_key(self, item: object) -> Hashable:
        """Plain values compare by value. Other objects' ``__eq__`` may ignore what is measured."""
        if self._get_argument is not None:
            with suppress(Exception):  # The distance call that reaches an invalid item reports it.
                if key := _get_value_key(self._get_argument(item)):
                    return "argument", key
        # Each access to a row creates a new view, so its identity means nothing.
        if isinstance(item, np.ndarray) and self._is_numeric:
            return item.dtype.str, item.shape, item.tobytes()
        if type(item) is np.ndarray and item.dtype == object and item.ndim == 1:
            return tuple(_get_value_key(field) or id(field) for field in item)
        return _get_value_key(item) or id(item)


def _get_value_key(value: Any) -> tuple[object, ...] | None:
    """A key that only indistinguishable values share; `None` unless the value is plain."""
    cls = type(value)
    if cls in _EXACT_TYPES:
        return cls, value
    if cls is float:
        return cls, value or repr(value)  # 0.0 == -0.0
    if cls is complex or isinstance(value, np.number | np.bool_):
        return cls, repr(value)
    if cls is tuple and _MARSHALED_TYPES.issuperset(map(type, value)):
        return cls, marshal.dumps(value, _MARSHAL_VERSION)
    if isinstance(value, tuple) and not getattr(value, "__dict__", None):
        keys = tuple(map(_get_value_key, value))
        is_plain = all(keys) and (cls is tuple or hasattr(cls, "_fields"))
        return (cls, keys) if is_plain else None
    return None


class CachedShard(ObjectShard):
    """A proxy for a mapper's shard, in this process. The workers compute the cache misses."""

    is_proxy = True

    def __init__(self, mapper: Mapper, cache: DistanceCache, is_budgeted: bool) -> None:
        vars(self).update(vars(mapper.source.shard))
        self.is_batch_invariant = True  # A pair keeps its first value.
        self._mapper = mapper
        self._is_budgeted = is_budgeted
        self._cache = cache
        self._ids = cache.ids

    def take_rows(self, rows: Ints) -> Self:
        shard = super().take_rows(rows)
        shard._ids = self._ids[rows]
        return shard

    def encode_centers(self, centers: Centers) -> Self:
        shard = super().encode_centers(centers)
        shard._ids = self._cache.find_ids(centers)
        return shard

    def compute_pairwise(self, rows: Rows, centers: Any, out: Floats | None = None) -> Floats:
        ids, row_inverse = np.unique(self._ids[rows], return_inverse=True)
        center_ids, column_inverse = np.unique(centers._ids, return_inverse=True)
        if not (len(ids) and self._are_items(ids).all()) or center_ids[0] == _NO_ID:
            indices, columns = np.divmod(np.arange(len(row_inverse) * len(centers)), len(centers))
            distances = self.compute_paired(to_indices(rows)[indices], centers, columns)
            return distances.reshape(len(row_inverse), len(centers))
        with self._cache.lock:
            matrix = self._cache.get_distances(ids[:, None], center_ids)
            is_miss = np.isnan(matrix)
            self._cache.reserve_columns(len(ids), center_ids[2 * is_miss.sum(axis=0) > len(ids)])
            # The only pairs that occur twice are among the ids that are both rows and columns.
            shared_ids = center_ids if self._cache.pairs.is_symmetric else center_ids[:0]
            shared = np.ix_(*np.intersect1d(ids, shared_ids, True, True)[1:])
            is_miss[shared] = np.triu(is_miss[shared])
            pairs = np.broadcast_arrays(ids[:, None], center_ids)
            matrix[is_miss] = self._compute_misses(*(each[is_miss] for each in pairs))
            block = matrix[shared]
            matrix[shared] = np.where(np.isnan(block), block.T, block)
        return matrix[:, column_inverse][row_inverse]

    def compute_paired(
        self, rows: Rows, centers: Any, columns: Ints, limits: Floats | None = None
    ) -> Floats:
        rows = to_indices(rows)
        distances = np.empty(len(columns))
        has_ids = self._are_items(self._ids[rows]) & (centers._ids[columns] != _NO_ID)
        if not has_ids.all():
            distances[~has_ids] = self._compute_uncached(rows[~has_ids], centers, columns[~has_ids])
        ids = self._ids[rows[has_ids]]
        center_ids = centers._ids[columns[has_ids]]
        with self._cache.lock:
            cached = self._cache.get_distances(ids, center_ids)
            is_miss = np.isnan(cached)
            if len(center_ids) and center_ids.min() == center_ids.max():
                self._cache.reserve_columns(len(ids), center_ids[:1])
            ids = ids[is_miss]
            center_ids = center_ids[is_miss]
            keys = self._cache.pairs.compute_keys(ids, center_ids)
            _, unique, inverse = np.unique(keys, return_index=True, return_inverse=True)
            cached[is_miss] = self._compute_misses(ids[unique], center_ids[unique])[inverse]
        distances[has_ids] = cached
        return distances

    def get_max_chunk_size(self, k: int) -> int:
        return 2 * super().get_max_chunk_size(k)

    def prunes_seeding(self, seed_count: int) -> bool:
        return not self.objective.picks_least_cost  # The swap search needs these whole columns.

    def find_cached_columns(self) -> Ints:
        """See `Backend.find_cached_columns`."""
        ids = np.unique(self._ids)
        complete_ids = [
            center_id
            for center_id in self._cache.pairs.find_reserved()
            if not np.isnan(self._cache.get_distances(ids, center_id)).any()
        ]
        return np.flatnonzero(np.isin(self._ids, complete_ids))

    def find_duplicates(self) -> Ints | None:
        """See `Backend.find_duplicates`."""
        return self._ids if len(self._cache.rows) < len(self._cache.ids) else None

    def _compute_misses(self, ids: Ints, center_ids: Ints) -> Floats:
        """Compute distinct pairs, and cache them."""
        if not len(ids):
            return np.empty(0)
        cache = self._cache
        distances = np.empty(len(ids))
        are_items = self._are_items(center_ids)
        if are_items.any():
            selected = slice(None) if are_items.all() else are_items
            pairs: Ints = cache.rows.take([ids[selected], center_ids[selected]])
            if cache.pairs.is_symmetric and self.objective.open_store and self.objective.is_plain:
                pairs.sort(axis=0)  # So a later fit finds the pair in the file.
            distances[selected] = self._compute_pairs(pairs[0], None, pairs[1])
        if not are_items.all():
            used, columns = np.unique(center_ids[~are_items], return_inverse=True)
            sites = self._mapper.source.shard.encode_centers(cache.sites[used - len(cache.rows)])
            distances[~are_items] = self._compute_pairs(cache.rows[ids[~are_items]], sites, columns)
        cache.pairs.put(ids, center_ids, distances)
        return distances

    def _compute_pairs(self, rows: Ints, sites: Shard | None, columns: Ints) -> Floats:
        """Have the workers measure items against ``sites``, or else against other items."""
        mapper = self._mapper
        if self.objective.is_plain:
            spans = split_range(len(rows), mapper.get_chunk_size(_compute_paired, len(rows), 1))
            jobs = [(0, rows[span], columns[span]) for span in spans]
            return concatenate_parts(mapper.map(_compute_paired, jobs, sites, calls=len(rows)))
        order = np.argsort(columns, kind="stable")
        blocks = list(_cover_pairs(rows, columns, order, self._is_budgeted))
        job_size = len(blocks) if self.objective.is_async else 1
        groups = [(0, blocks[span]) for span in split_range(len(blocks), job_size)]
        calls = sum(len(block.rows) * len(block.columns) for block in blocks)
        parts = mapper.map(_compute_blocks, groups, sites, calls=calls)
        distances = np.empty(len(rows))
        distances[order] = np.concatenate(parts)
        return distances

    def _are_items(self, ids: Ints) -> NDArray[np.bool_]:
        return (ids > _NO_ID) & (ids < len(self._cache.rows))

    def _compute_uncached(self, rows: Ints, centers: Shard, columns: Ints) -> Floats:
        """Pairs of which one side is not an item."""
        shard = self._mapper.source.shard
        centers = shard.encode_centers(centers.items)
        if not self._are_items(self._ids[rows]).all():
            shard = shard.encode_centers(self.items)
        else:
            rows = self._cache.rows[self._ids[rows]]
        return self._mapper.compute_paired(shard, rows, centers, columns)


class _Block(NamedTuple):
    """The arguments of one batched call, and the flat indices of the entries that are needed."""

    rows: Ints
    columns: Ints
    entries: Ints


def _cover_pairs(rows: Ints, columns: Ints, order: Ints, is_exact: bool) -> Iterator[_Block]:
    """Blocks that hold the pairs in ``order``, which sorts them by column."""
    block_rows, row_indices = np.unique(rows[order], return_inverse=True)
    block_columns, column_indices = np.unique(columns[order], return_inverse=True)
    entry_count = len(block_rows) * len(block_columns)
    max_surplus = 0 if is_exact else _MAX_SURPLUS_PAIRS + _MAX_SURPLUS_FRACTION * len(order)
    if entry_count <= min(len(order) + max_surplus, MAX_BATCH_ENTRIES):
        yield _Block(block_rows, block_columns, row_indices * len(block_columns) + column_indices)
        return
    middle = column_indices.searchsorted(len(block_columns) // 2) or len(order) // 2
    for half in np.split(order, [middle]):
        yield from _cover_pairs(rows, columns, half, is_exact)


def _compute_paired(shard: Shard, rows: Ints, columns: Ints, sites: Shard | None) -> Floats:
    return shard.compute_paired(rows, sites or shard, columns)


def _compute_blocks(shard: ObjectShard, blocks: list[_Block], sites: ObjectShard | None) -> Floats:
    matrices = shard.compute_blocks([block[:2] for block in blocks], sites or shard)
    parts = zip(matrices, blocks, strict=True)
    return np.concatenate([matrix.take(block.entries) for matrix, block in parts])
