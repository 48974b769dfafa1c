"""The distance that `cached` returns."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat, cast

import numpy as np

from kmeans.capabilities.awaiting import await_if, run_unless
from kmeans.capabilities.dispatchers import adapt_dispatcher
from kmeans.distances.caching.digests import AmbiguousIdentityError, compute_digest
from kmeans.distances.caching.identity import Identity
from kmeans.distances.functions import check_callable
from kmeans.distances.wrappers import _Assumed, _forward_capability
from kmeans.errors import CacheError, format_value, get_name, warn
from kmeans.protocols import Distance, DistanceFunction, Floats, T

if TYPE_CHECKING:
    from kmeans.distances.caching.store import Store


@dataclass(frozen=True, repr=False)
class Cached(_Assumed[T]):
    """What `cached` returns."""

    path: str
    key: Callable[[T], object] | None
    _identities: list[Identity] = field(default_factory=list, init=False, compare=False)
    """One for each fit in progress. Workers receive them, so that they use the same digest."""

    # A class that overrides __call__ declares its capabilities again.
    is_metric = _forward_capability("is_metric")
    is_symmetric = _forward_capability("is_symmetric")
    kind = _Assumed.kind
    prepare = _Assumed.prepare
    skips = _Assumed.skips
    for_medoids = _Assumed.for_medoids
    releases_gil = _Assumed.releases_gil
    _check_centers = _Assumed._check_centers
    _select_extremes = _Assumed._select_extremes
    _is_async = _Assumed._is_async
    _is_expensive = True

    def __call__(self, item: T, center: T, /) -> SupportsFloat:
        return cast("float", run_unless(self._is_async, self._compute_entry(item, center)))

    def __repr__(self) -> str:
        return f"cached({get_name(self.distance)}, {self.path!r})"

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in super().__getstate__().items() if name != "_store"}

    @cached_property
    def _store(self) -> "Store":
        from kmeans.distances.caching.store import Store

        return Store(Path(self.path))

    @property
    def pairwise(self) -> Callable[[Sequence[T], Sequence[T]], Floats] | None:
        """Computes only the missing entries, if the distance is a `batched` one."""
        traits = self._inner_traits
        if not (traits.pairwise and traits.is_expensive):
            return None
        return lambda *batches: run_unless(traits.is_async, self._compute_matrix(*batches))

    @property
    def _get_argument(self) -> Callable[[T], object] | None:
        return self.key or self._inner_traits.get_argument

    @contextmanager
    def _open_store(self) -> Iterator[None]:
        """Identify the function once for a whole fit, and keep the file open."""
        identity = self._identify_function()
        self._identities.append(identity)
        try:
            if self._store.has_only_others(identity.digest):
                warn(
                    UserWarning(
                        f"{self.path} holds only answers of other functions, or of this one with "
                        "other code or settings, so every pair is measured again. To keep answers "
                        "across changes, set the distance's attribute cache_id to a string."
                    )
                )
            yield
        finally:
            self._identities.remove(identity)
            self._store.close()

    @contextmanager
    def _use_identity(self) -> Iterator[Identity]:
        """That of the fit in progress; outside a fit, a new one for a single call."""
        if identities := self._identities[-1:]:
            yield identities[0]
            return
        with closing(self._store):
            self._store.disable_sync()
            yield self._identify_function()

    async def _compute_entry(self, item: T, center: T) -> SupportsFloat:
        with self._use_identity() as identity:
            pair = compute_digest(self._identify_items(identity, [item, center]))
            stored = self._store.get_distance(identity.digest, pair)
            if stored is not None:
                return stored
            result = adapt_dispatcher(self.distance)(item, center)
            answer: SupportsFloat = await await_if(self._is_async, result)
            if hasattr(answer, "__float__"):
                self._save_answers(identity, [pair], [float(answer)])
            return answer

    async def _compute_matrix(self, items: Any, centers: Any) -> Floats:
        traits: Any = self._inner_traits
        with self._use_identity() as identity:
            center_digests = self._identify_items(identity, centers)
            pairs = np.empty((len(items), len(centers)), object)
            pairs.ravel()[:] = [
                compute_digest([item_digest, center_digest])
                for item_digest in self._identify_items(identity, items)
                for center_digest in center_digests
            ]
            stored = [self._store.get_distance(identity.digest, pair) for pair in pairs.flat]
            matrix = np.array(stored, float).reshape(pairs.shape)
            # One call for each set of centers that lack the same items.
            patterns, groups = np.unique(np.isnan(matrix.T), axis=0, return_inverse=True)
            for group in np.flatnonzero(patterns.any(axis=1)):
                rows = np.flatnonzero(patterns[group])
                columns = np.flatnonzero(groups == group)
                batches = [_take_items(items, rows), _take_items(centers, columns)]
                result = traits.pairwise(*map(traits.encode, batches) if traits.encode else batches)
                answers = np.asarray(await await_if(traits.is_async, result), float)
                if answers.shape != (len(rows), len(columns)):
                    raise ValueError(f"{self} returned a matrix of the shape {answers.shape}.")
                block = np.ix_(rows, columns)
                matrix[block] = answers
                self._save_answers(
                    identity, pairs[block].ravel().tolist(), answers.ravel().tolist()
                )
            return matrix

    def _save_answers(self, identity: Identity, pairs: list[bytes], answers: list[float]) -> None:
        """An invalid answer is not stored, so that a rerun asks again."""
        valid = [each for each in zip(pairs, answers, strict=True) if -1e-6 <= each[1] < np.inf]
        self._store.put_distances(identity.digest, valid)

    def _identify_function(self) -> Identity:
        try:
            traits = self._inner_traits
            forms = [traits.pairwise, traits.encode] if self.pairwise else []
            return Identity([self.distance, *forms], self.key)
        except (AmbiguousIdentityError, RecursionError) as error:
            subject = "data nested too deeply" if isinstance(error, RecursionError) else error
            raise CacheError(
                f"cached cannot tell whether {get_name(self.distance)} is the function that gave "
                f"the stored answers, because it reads {subject}. State its identity, as in "
                'distance.cache_id = "judge-v1", and change that string whenever its answers do.'
            ) from error

    def _identify_items(self, identity: Identity, items: Sequence[T]) -> list[bytes]:
        get_argument = self._get_argument
        digests = []
        for item in items:
            try:
                digests.append(identity.identify_item(get_argument(item) if get_argument else item))
            except (AmbiguousIdentityError, RecursionError) as error:
                subject = "data nested too deeply" if isinstance(error, RecursionError) else error
                raise CacheError(
                    f"cached cannot identify the item {format_value(item)}, which has {subject}. "
                    "Give cached a key, as in key=lambda item: item.id."
                ) from error
        return digests


def cached(
    distance: DistanceFunction[T],
    path: str | os.PathLike[str],
    *,
    key: Callable[[T], object] | None = None,
) -> Distance[T]:
    """Keep every answer of a distance in an SQLite file, so that no pair is paid for twice.

    An answer is committed as it arrives, under hashes of the function and of the two items. A fit
    without a ``seed`` uses 0, so that a rerun requests the same pairs.

    The function is identified by its code and by the values that it reads, apart from counters and
    clients; not by what a file or a service contains. If it, or an object that it uses, has a
    string attribute ``cache_id``, that identifies it instead.

    Args:
        distance: Any distance, which may be an ``async def`` or a `batched` one.
        path: The file, on a local disk. It is created if missing. Processes may share it.
        key: Gives the value that identifies an item. By default, that is its whole content.
    """
    if key is not None:
        check_callable("The key given to cached", key)
    wrapper = Cached(cast("Distance[T]", distance), str(Path(path).expanduser().absolute()), key)
    wrapper._identify_function()
    wrapper._store.check_integrity()
    return wrapper


def _take_items(items: Any, indices: Any) -> Any:
    return items[indices] if isinstance(items, np.ndarray) else [items[index] for index in indices]
