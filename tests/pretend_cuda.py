"""A stand-in for a CUDA device, with CUDA's rules on mixing devices and the CPU's arithmetic.

A tensor is on it if its storage has a tag. It shows nothing of CUDA's kernels, memory or speed.
"""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _pop_mode_temporarily
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cuda", 0)
_FACTS = {"device": DEVICE, "is_cuda": True, "is_cpu": False}
_MAY_MIX = {"copy_", "view_as", "expand_as", "reshape_as", "__set__", "_has_compatible_shallow_copy_type"}


def _tensors(*values):
    return [each for each in tree_leaves(values) if type(each) in (Tensor, torch.nn.Parameter)]


def _is_there(tensor):
    return torch._C._has_storage(tensor) and hasattr(tensor.untyped_storage(), "on_the_device")


def _placed(result):
    for tensor in _tensors(result):
        tensor.untyped_storage().on_the_device = True
    return result


def _moved(name, tensor, arguments, keywords):
    """For `to`, `cpu` and `cuda`."""
    there = {"cpu": False, "cuda": True}.get(name, _is_there(tensor))
    for each in (*arguments, keywords.get("device")):
        if isinstance(each, Tensor | str | torch.device):
            there = _is_there(each) if isinstance(each, Tensor) else torch.device(each).type == "cuda"
    arguments = ["cpu" if isinstance(each, str | torch.device) else each for each in arguments]
    result = tensor.to(*arguments, **keywords | ({"device": "cpu"} if "device" in keywords else {}))
    result = result.clone() if there != _is_there(tensor) else result
    return _placed(result) if there else result


class PretendCuda(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = 0  # that ran on the device
        self.refusals = []  # They are kept, since a fallback could hide the error.

    def _refuse(self, reason):
        self.refusals.append(reason)
        raise RuntimeError(reason)

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, name, given = keywords or {}, function.__name__, _tensors(arguments, keywords)
        if name in ("to", "cpu", "cuda") and given and given[0] is arguments[0]:
            return _moved(name, arguments[0], arguments[1:], keywords)
        given = given[:1] if name == "__deepcopy__" else given
        there = any(map(_is_there, given))
        if name == "__get__" and there and (fact := getattr(function.__self__, "__name__", "")) in _FACTS:
            return _FACTS[fact]
        if name in _MAY_MIX or name in ("_parse_to", "device"):
            return function(*arguments, **keywords)
        if isinstance(keywords.get("device"), str | torch.device):
            there = torch.device(keywords["device"]).type == "cuda"
            keywords = keywords | {"device": "cpu"} if there else keywords
        elif there:
            if name in ("__getitem__", "__setitem__"):  # Indices may stay on the CPU.
                given = _tensors(arguments[0], arguments[2:])
            if any(each.ndim and not _is_there(each) for each in given) or name in ("numpy", "__array__"):
                self._refuse(f"{name} mixes devices")
        if there and keywords.get("generator"):
            self._refuse(f"{name} draws on the device with the CPU's generator")
        self.calls += there
        result = function(*arguments, **keywords)
        return _placed(result) if there else result


class _TorchWithDevice:
    """Only our own choice of device may believe in it: torch's insides would call the driver."""

    cuda = SimpleNamespace(is_available=lambda: True, device_count=lambda: 1)

    def __getattr__(self, name):
        return getattr(torch, name)


@contextmanager
def pretend_cuda():
    export = torch.onnx.export

    def export_from_the_cpu(model, *arguments, **keywords):
        model(*arguments[0])  # The exporter has its own stand-ins, so this pass checks the devices.
        with _pop_mode_temporarily():
            return export(model, *arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch, PretendCuda() as mode:
        patch.setattr("mootcourt.engine.settings.torch", _TorchWithDevice())
        patch.setattr(torch.onnx, "export", export_from_the_cpu)
        patch.setattr(torch.cuda, "default_generators", [torch.Generator()])
        for name in ("get_rng_state", "set_rng_state"):
            patch.setattr(torch.cuda, name, lambda *_: None)
        patch.setattr(torch.cuda, "get_device_name", lambda device: "pretended")
        yield mode
