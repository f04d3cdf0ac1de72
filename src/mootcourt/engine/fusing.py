"""On a CPU, oneDNN can add a residual and apply ReLU while a convolution's output is still in registers.

These are the operators that `torch.compile` would emit, used directly: no compiler, and no wait for one.
"""

import operator
from typing import Any

import torch
from torch import Tensor, fx, nn

from mootcourt.engine.tracing import Shapes


def supports(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


class _Packed(dict[tuple[bool, torch.dtype], Tensor]):
    """Weights in oneDNN's own order, by direction and type. They cannot be copied, so copies of a layer share them."""

    def __deepcopy__(self, memo: object) -> "_Packed":
        return self


class FusedConv(nn.Module):
    """Gives `relu(conv(x) + residual)`, and `x` again for its other readers, whose gradients then join in one pass."""

    def __init__(self, conv: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self.conv, self.relu = conv, relu
        self._packed = _Packed()

    def forward(self, inputs: Tensor, residual: Tensor | None = None) -> Any:
        return _Fused.apply(self, inputs, residual)  # type: ignore[no-untyped-call]

    def convolve(self, inputs: Tensor, added: Tensor | None, *, backward: bool) -> Tensor:
        """With a stride of one, the gradient is itself a convolution, by the mirrored weights."""
        conv: Any = self.conv
        mkldnn = torch.ops.mkldnn
        padding = [
            size - 1 - pad if backward else pad for size, pad in zip(conv.kernel_size, conv.padding, strict=True)
        ]
        geometry = padding, conv.stride, conv.dilation, 1
        if (backward, inputs.dtype) not in self._packed:
            weights = conv.weight.flip(2, 3).transpose(0, 1) if backward else conv.weight
            weights = weights.contiguous(memory_format=torch.channels_last)
            self._packed[backward, inputs.dtype] = mkldnn._reorder_convolution_weight(
                weights, *geometry, (64, *inputs.shape[1:])
            )
        layer = self._packed[backward, inputs.dtype], None if backward else conv.bias, *geometry
        last = "relu" if self.relu and not backward else None
        outputs: Tensor = (
            mkldnn._convolution_pointwise.default(inputs, *layer, last or "none", [], "")
            if added is None
            else mkldnn._convolution_pointwise.binary(inputs, added, *layer, "add", 1.0, last, [], "")
        )
        return outputs


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: FusedConv, inputs: Tensor, residual: Tensor | None) -> tuple[Tensor, Tensor]:
        outputs = layer.convolve(inputs, residual, backward=False)
        ctx.layer = layer
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(inputs, outputs if layer.relu else None)
        return outputs, inputs

    @staticmethod
    def backward(ctx: Any, *slopes: Any) -> tuple[None, Tensor, Tensor | None]:
        (slope, others), (inputs, outputs), conv = slopes, ctx.saved_tensors, ctx.layer.conv
        if slope is None:
            return None, others, None
        slope = slope.contiguous(memory_format=torch.channels_last)
        if outputs is not None:
            slope = torch.ops.aten.threshold_backward.default(slope, outputs, 0)
        if conv.stride == (1, 1):
            total = ctx.layer.convolve(slope, others, backward=True)
        else:
            geometry = conv.stride, conv.padding, conv.dilation, False, (0, 0), 1
            total = torch.ops.aten.convolution_backward.default(
                slope, inputs, conv.weight, None, *geometry, (True, False, False)
            )[0]
            total = total if others is None else total.add_(others)
        return None, total, slope if ctx.needs_input_grad[2] else None


def _fusable(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d or isinstance(layer.padding, str):
        return False
    padded_within_kernel = all(pad < size for pad, size in zip(layer.padding, layer.kernel_size, strict=True))
    return padded_within_kernel and (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")


def fuse(traced: fx.GraphModule, shapes: Shapes) -> None:
    """Rewrite a graph in which `fold` has marked the sums and ReLUs that may work in place."""
    graph = traced.graph
    for node in list(graph.find_nodes(op="call_module")):
        conv = traced.get_submodule(str(node.target))
        if not _fusable(conv):
            continue
        assert isinstance(conv, nn.Conv2d)
        chain, residual = [node], None
        total = _sole_reader(node, operator.iadd)
        if total and shapes.get(total.args[1]) == shapes[node]:  # type: ignore[arg-type]
            chain.append(total)
            residual = total.args[1]
        if relu := _sole_reader(chain[-1], torch.relu_):
            chain.append(relu)

        traced.add_submodule(f"fused_{node.name}", FusedConv(conv, relu is not None))
        source = node.args[0]
        with graph.inserting_before(chain[-1]):
            fused = graph.call_module(f"fused_{node.name}", (source, residual))
            outputs, passed_on = (graph.call_function(operator.getitem, (fused, index)) for index in (0, 1))
        shapes[outputs], shapes[passed_on] = shapes[node], shapes[source]
        chain[-1].replace_all_uses_with(outputs)
        for replaced in reversed(chain):
            graph.erase_node(replaced)
        for reader in list(source.users):
            if reader > passed_on:
                reader.replace_input_with(source, passed_on)


def _sole_reader(node: fx.Node, function: object) -> fx.Node | None:
    reader = next(iter(node.users), None)
    return reader if reader and len(node.users) == 1 and reader.target is function and reader.args[0] is node else None
