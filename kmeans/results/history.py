"""The record of a fit's passes."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, Literal

import numpy as np
from numpy.typing import NDArray

from kmeans.data.items import materialize_array
from kmeans.data.tensors import to_host, to_tensor
from kmeans.data.vectors import is_sparse
from kmeans.errors import format_value
from kmeans.protocols import T


@dataclass(frozen=True)
class Pass(Generic[T]):
    """One pass: an update of the centers, and the assignment that followed it.

    Attributes:
        number: Counts from 1.
        stage: ``"lloyd"`` for the first run, ``"refine"`` for a refinement that was kept.
        reassigned: How many items changed their cluster.
        moved: How many centers moved.
        seconds: How long the pass took.
    """

    number: int
    stage: Literal["lloyd", "refine"]
    reassigned: int
    moved: int
    seconds: float
    _centers: NDArray[Any] = field(repr=False, compare=False)
    _device: str | None = field(default=None, repr=False, compare=False)

    @property
    def centers(self) -> list[T]:
        """The centers after the pass. A result's history leaves them out once it holds 32 MiB."""
        return to_center_list(self._centers, self._device)


def copy_views(centers: NDArray[Any]) -> NDArray[Any]:
    """An object array of centers, with a copy of each that is a read-only view of the items."""
    copies = centers.copy()
    for index, center in enumerate(centers):
        if isinstance(center, np.ndarray | np.void) and not center.flags.writeable:
            copy = make_read_only(np.asanyarray(center).copy())
            copies[index] = center if center.base is None else copy[()]
    return copies


def to_center_list(centers: NDArray[Any], device: str | None = None) -> list[Any]:
    """The centers as a list, whose arrays are read-only; or are tensors on ``device``."""
    view = make_read_only(centers.view())
    if device is not None and centers.dtype == object:
        return [to_tensor(center, device) for center in view]
    return list(to_tensor(view, device))


def to_center_matrix(centers: NDArray[Any]) -> NDArray[Any]:
    """Vector centers as a read-only matrix, in their own dtype. A number is a vector of one."""
    with suppress(ValueError):  # The centers differ in length.
        rows = centers
        if centers.dtype == object:
            rows = np.array([materialize_array(to_host(center)) for center in centers.tolist()])
        if rows.dtype.kind in "biuf" and (rows.ndim <= 2 or is_sparse(centers[0])):
            return make_read_only(rows.reshape(len(rows), -1))
    raise TypeError(
        "center_matrix needs centers that are numeric vectors of one length, but they are "
        f"{format_value(centers.tolist())}. Use centers."
    )


def make_read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Clear the array's ``writeable`` flag, and return the array."""
    array.flags.writeable = False
    return array
