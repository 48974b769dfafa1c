"""CPU tensors that pose as those of a GPU, and fail for whatever a GPU would reject."""

from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

TRANSFERS = {"as_tensor", "to", "cpu", "numpy"}
SYNCHRONIZING = {"nonzero", "item", "tolist", "__bool__", "__int__", "__float__", "__index__"}
# Without a fixed order on floats, or not deterministic for another reason.
UNORDERED = {"index_add", "scatter_add", "scatter_reduce", "bincount", "cumsum", "index_put"}


def flatten(values):
    leaves = []
    for value in values:
        leaves += value if isinstance(value, tuple | list) else [value]
    return leaves


class DeviceTensor(torch.Tensor):
    """Marks a tensor as being on the device. `FakeDevice` implements the behavior."""

    __torch_function__ = torch._C._disabled_torch_function_impl


@dataclass(eq=False)
class FakeDevice(TorchFunctionMode):
    """Redirects one device to the CPU, and records the synchronizations and the largest tensor."""

    name: str
    sync_count: int = 0
    max_numel: int = 0
    downloaded_count: int = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        leaves = flatten([*args, *kwargs.values()])
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if not tensors and kwargs.get("device") is None:
            return function(*args, **kwargs)
        with torch._C.DisableTorchFunction():  # The default device's mode is slow, and not needed.
            return self._call_function(function, args, kwargs, leaves, tensors)

    def _call_function(self, function, args, kwargs, leaves, tensors):
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        is_on_device = DeviceTensor in map(type, tensors)
        if is_on_device and name == "device":
            return torch.device(self.name)
        if is_on_device and name in ("is_cpu", "is_cuda", "is_mps"):
            return self.name.startswith(name.removeprefix("is_"))
        if is_on_device:
            self._check_call(name, kwargs, leaves, tensors)
        if name == "to" and isinstance(args[1], str | torch.device):
            kwargs.update(zip(["device", "dtype"], args[1:], strict=False))
            args = args[:1]
        ends_on_device = is_on_device and name not in ("cpu", "numpy")
        if kwargs.get("device") is not None:
            ends_on_device = torch.device(kwargs["device"]).type == torch.device(self.name).type
            kwargs["device"] = "cpu" if ends_on_device else kwargs["device"]
        is_transfer = ends_on_device != is_on_device and name in TRANSFERS
        self.sync_count += is_transfer or (is_on_device and name in SYNCHRONIZING)
        if is_transfer:
            self.downloaded_count += args[0].numel() if is_on_device else 0
            args = args[0].clone() if tensors else args[0].copy(), *args[1:]
        result = function(*args, **kwargs)
        if ends_on_device:
            for leaf in flatten([result]):
                if isinstance(leaf, torch.Tensor):
                    self._mark_tensor(leaf)
        return result

    def _check_call(self, name, kwargs, leaves, tensors):
        if name == "__array__" or (name == "numpy" and not kwargs.get("force")):
            raise TypeError(f"Cannot convert a {self.name} tensor to NumPy.")
        has_host_tensor = not all(isinstance(tensor, DeviceTensor) for tensor in tensors)
        if has_host_tensor or any(isinstance(leaf, np.ndarray) for leaf in leaves):
            raise RuntimeError(f"{name} mixes the host and {self.name}.")
        if name.rstrip("_") in UNORDERED and any(tensor.is_floating_point() for tensor in tensors):
            raise RuntimeError(f"{name} on floats is not reproducible.")
        if name == "__getitem__":
            self.sync_count += any(tensor.dtype == torch.bool for tensor in tensors[1:])

    def _mark_tensor(self, tensor):
        if tensor.dtype == torch.float64 and self.name.startswith("mps"):
            raise TypeError("MPS has no float64.")
        if tensor._base is None:
            self.max_numel = max(self.max_numel, tensor.numel())
        tensor.__class__ = DeviceTensor


@contextmanager
def open_device(name="mps:0", free_memory=1 << 30):
    """Make the device available. An allocation that names no device fails, as it is on "meta"."""
    with (
        patch.multiple(
            torch.cuda,
            mem_get_info=lambda device: (free_memory, 1 << 30),
            memory_reserved=lambda device: 0,
            memory_allocated=lambda device: 0,
        ),
        patch.multiple(
            torch.mps, recommended_max_memory=lambda: free_memory, current_allocated_memory=int
        ),
        torch.device("meta"),
        FakeDevice(name) as device,
    ):
        yield device
