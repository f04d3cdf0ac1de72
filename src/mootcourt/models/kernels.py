"""Better choices among torch's own CPU kernels, for a model that stays as it is."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_LEAST_ROWS, _LEAST_WEIGHTS = 128, 2**14  # A transformer has a row for each patch.
_MOST_TOKENS = 600
_HAS_WIDE_KERNELS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"

# Each stand-in takes the arguments of torch's function, under their names, and gives None where it would not gain.


def _max_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | None:
    """Channels-first, torch's own takes one value at a time. Across and then down gives the same bits far sooner."""
    if return_indices or input.requires_grad or input.ndim != 4 or not input.is_contiguous():
        return None
    pairs = [
        each if isinstance(each, Sequence) else [each]
        for each in (kernel_size, stride or kernel_size, padding, dilation)
    ]
    pooled = input.flatten(0, 1)
    for axis in (-1, 0):
        size, step, pad, spacing = (each[axis] for each in pairs)
        pooled = functional.max_pool1d(pooled, size, step, pad, spacing, ceil_mode).mT
    return pooled.contiguous().view(*input.shape[:2], *pooled.shape[1:])


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        ctx.weight = weight
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, None, None]:
        return torch.ops.mkldnn._linear_pointwise(slopes[0], ctx.weight.T, None, "none", [], ""), None, None


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """In fp32 on AMD's processors, MKL leaves AVX-512 unused, and oneDNN is twice as fast."""
    if not _HAS_WIDE_KERNELS or weight.numel() < _LEAST_WEIGHTS or input.shape[:-1].numel() < _LEAST_ROWS:
        return None
    fixed = all(_is_plain(each) and not each.requires_grad for each in (weight, bias) if each is not None)
    usual = weight.shape[1:] == input.shape[-1:] and (bias is None or bias.shape == weight.shape[:1])
    if not fixed or not usual or {input.dtype, weight.dtype} != {torch.float32}:
        return None
    outputs: Tensor = _Dense.apply(input, weight, bias)  # type: ignore[no-untyped-call]
    return outputs


def _attention(
    query: Tensor, key: Tensor, value: Tensor, *more: Any, scale: float | None = None, **others: Any
) -> Tensor | None:
    """Over so few tokens, the formula's gradient is quicker than that of the kernel that saves memory."""
    if not query.requires_grad or key.shape[-2] > _MOST_TOKENS:
        return None
    if any(isinstance(each, Tensor) or each for each in (*more, *others.values())):  # a mask, or another variant
        return None
    return ((query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT).softmax(-1) @ value


def _is_plain(value: Any) -> bool:
    return (
        type(value) in (Tensor, nn.Parameter)
        and value.is_cpu
        and value.is_floating_point()
        and not value.is_nested
        and value.layout == torch.strided
    )


_STAND_INS: dict[Callable[..., Any], Callable[..., Tensor | None]] = {
    functional.max_pool2d: _max_pool2d,
    functional.linear: _linear,
    functional.scaled_dot_product_attention: _attention,
}


class QuickKernels(TorchFunctionMode):
    """For the thread that enters it."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords, stand_in = keywords or {}, _STAND_INS.get(function)
        if stand_in and arguments and _is_plain(arguments[0]) and not torch.is_autocast_enabled("cpu"):
            with suppress(RuntimeError):  # Torch's own then does the work, as under vmap, or explains the fault.
                if (found := stand_in(*arguments, **keywords)) is not None:
                    return found
        return function(*arguments, **keywords)


def has_large_dense_layers(model: nn.Module) -> bool:
    return any(each.ndim == 2 and each.numel() >= _LEAST_WEIGHTS for each in model.parameters())
