"""Conversion between PyTorch tensors and arrays. It imports torch only after the caller has."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard, TypeVar

import numpy as np
from numpy.typing import NDArray

from kmeans.arithmetic.blocks import Rows
from kmeans.capabilities.traits import DistanceTraits
from kmeans.errors import format_value

if TYPE_CHECKING:
    import torch


class TensorLike(Protocol):
    """``torch.Tensor``, as a structural type. Without torch, that class would be `Any`."""

    def detach(self) -> object: ...

    def requires_grad_(self) -> object: ...


TensorT = TypeVar("TensorT", bound=TensorLike)


class LoaderLike(Protocol):
    """``torch.utils.data.DataLoader``, as a structural type."""

    @property
    def collate_fn(self) -> object: ...


class DeviceLike(Protocol):
    """``torch.device``, as a structural type."""

    @property
    def type(self) -> str: ...


def is_tensor(value: object) -> TypeGuard["torch.Tensor"]:
    """Whether this is a tensor, without importing torch."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def get_device(value: object) -> str | None:
    """The device of a tensor; `None` for any other value."""
    return str(value.device) if is_tensor(value) else None


def supports_float64(device: str) -> bool:
    """Whether a device has that dtype."""
    return not device.startswith("mps")


def to_host(value: Any) -> Any:
    """A tensor as an array, which shares its memory if possible; any other value unchanged."""
    return _widen_floats(value.detach()).numpy(force=True) if is_tensor(value) else value


def to_tensor(values: Any, device: str | None) -> Any:
    """A result as a tensor on ``device``; unchanged if that is `None` or it is not numeric.

    The tensor may share the memory of a writable array. int32 labels become int64.
    """
    if device is None or not isinstance(values, np.ndarray | np.number | float):
        return values
    import torch

    array = np.asarray(values)
    if array.dtype == np.int32:
        array = array.astype(np.int64)
    elif array.dtype == np.float64 and not supports_float64(device):
        array = array.astype(np.float32)
    return torch.as_tensor(np.require(array, requirements=["C", "W"]), device=device)


def resolve_device(device: "str | DeviceLike") -> str:
    """The full name of a device, or an error if it is not available."""
    if str(device).partition(":")[0] == "cpu":
        return "cpu"
    import torch

    try:
        probe = torch.zeros(1, dtype=torch.uint8, device=str(device))
        probe.item()
    except (AssertionError, ImportError, RuntimeError) as error:
        raise ValueError(
            f"device={str(device)!r} is not available. Omit device to use the CPU."
        ) from error
    return str(probe.device)


def create_device_error(device: str, subject: str) -> ValueError:
    """The error for a ``subject`` that cannot run on ``device``."""
    return ValueError(
        f"{subject} cannot run on the device {device!r}, which supports only dense vectors under "
        "Euclidean with Mean, or Cosine with SphericalMean. Move tensors to the CPU with .cpu(), "
        "and omit device."
    )


class DeviceRows:
    """A matrix on a device, which is read like an array. Only the rows that are read are copied."""

    ndim = 2

    def __init__(self, tensor: "torch.Tensor") -> None:
        self.tensor = tensor.detach()[:, None] if tensor.ndim == 1 else tensor.detach()
        self.shape: tuple[int, ...] = tuple(self.tensor.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Rows) -> NDArray[Any]:
        index = rows if isinstance(rows, slice) else to_tensor(rows, get_device(self.tensor))
        return np.asarray(to_host(self.tensor[index]))

    def compute_checksum(self, rows: slice) -> int:
        """A checksum of the bits of some rows, computed on the device."""
        import torch

        values = self.tensor[rows].contiguous().view(-1)
        words = values.view(torch.uint8 if values.itemsize == 1 else torch.int16)
        factors = torch.arange(1, len(words) + 1, device=words.device)
        return int(factors.mul_(factors).mul_(words).sum())


def download_rows(values: Any) -> Any:
    """`DeviceRows` as an array; any other value unchanged."""
    return to_host(values.tensor) if isinstance(values, DeviceRows) else values


def unwrap_tensor(tensor: "torch.Tensor", name: str, distance: object, device: str | None) -> Any:
    """A tensor as the collection to read, for computation on ``device`` or else on its own."""
    if str(tensor.layout) != "torch.strided" or tensor.is_meta or not tensor.ndim:
        raise TypeError(
            f"{name} must be a dense tensor with data and at least one dimension, but has layout "
            f"{tensor.layout}, device {tensor.device} and shape {tuple(tensor.shape)}. Convert a "
            "sparse tensor with .to_dense(), or to a SciPy matrix."
        )
    traits = DistanceTraits(distance)
    if distance is not None and "cpu" not in (device, get_device(tensor)):
        if traits.fold is None or tensor.ndim > 2:
            subject = f"{format_value(distance)} on {name} of shape {tuple(tensor.shape)}"
            raise create_device_error(str(tensor.device), subject)
        return DeviceRows(tensor)
    if distance is None or traits.fold or traits.kind or traits.is_jitted:
        return to_host(tensor)
    return _widen_floats(tensor.detach().cpu()).unbind()  # The caller's function gets tensors.


def unpack_batch(batch: object, batches: object, name: str) -> object:
    """The only field of a batch that a ``DataLoader`` has collated; any other batch unchanged."""
    fields = list(batch.values()) if isinstance(batch, Mapping) else batch
    if not (isinstance(fields, list | tuple) and fields and is_tensor(fields[0])):
        return batch
    collate = getattr(batches, "collate_fn", None)
    if fields[0].ndim < 2 and getattr(collate, "__name__", None) != "default_collate":
        return batch  # A list of rows.
    if len(fields) > 1:
        raise ValueError(
            f"{name} has {len(fields)} fields, but must be one tensor with a row for each item. "
            "Select that field, as in (batch[0] for batch in loader); or, if the fields are "
            "columns, make the dataset return each item as a tensor."
        )
    return fields[0]


def _widen_floats(tensor: "torch.Tensor") -> "torch.Tensor":
    """The tensor, in float32 if NumPy lacks its dtype, such as bfloat16."""
    is_narrow = tensor.is_floating_point() and tensor.itemsize < 4
    return tensor.float() if is_narrow and str(tensor.dtype) != "torch.float16" else tensor
