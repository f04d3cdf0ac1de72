"""A model as a graph of calls, with the shape of each result."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn

from mootcourt.models.quantizers import Quantizer

Shapes = dict[fx.Node, tuple[int, ...]]

_READS_VALUES = ("item", "tolist", "numpy", "equal", "allclose", "nonzero", "unique")


class _Tracer(fx.Tracer):
    """Real code checks shapes, which stand-ins cannot answer. The example answers for them."""

    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self._example, self._running = example, False
        self._values: dict[fx.Node, Any] = {}

    @torch.no_grad()
    def values(self) -> dict[fx.Node, Any]:
        """Of every step so far."""
        self._running = True
        runner = fx.Interpreter(self.root, garbage_collect_values=False, graph=self.graph)
        runner.env, runner.args_iter = self._values, iter([self._example.clone()])
        for node in self.graph.nodes:
            if node not in self._values:
                self._values[node] = runner.run_node(node)
        self._running = False
        return self._values

    def to_bool(self, obj: fx.Proxy) -> bool:
        value = self.values()[obj.node]
        names = (getattr(node.target, "__name__", node.target) for node in self.graph.nodes)
        if isinstance(value, Tensor) or any(name in _READS_VALUES for name in names):
            raise fx.proxy.TraceError("another image might take another path")
        return bool(value)

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, Quantizer) or super().is_leaf_module(module, name)

    def call_module(self, module: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return forward(*args, **kwargs) if self._running else super().call_module(module, forward, args, kwargs)

    def getattr(self, name: str, value: Any, proxies: dict[str, Any]) -> Any:
        return value if self._running else super().getattr(name, value, proxies)


def trace(model: nn.Module, example: Tensor) -> tuple[fx.GraphModule, Shapes]:
    """The graph shares the layers of `model`, and holds for images shaped like `example`."""
    graph = (tracer := _Tracer(example)).trace(model)
    values = tracer.values()
    shapes = {node: tuple(getattr(value, "shape", ())) for node, value in values.items()}
    for node in reversed(graph.nodes):  # Questions about a shape would count as readers of the tensor.
        if not node.users and node.op.startswith("call") and _is_plain(values[node]):
            graph.erase_node(node)
    return fx.GraphModule(model, graph), shapes


def _is_plain(value: object) -> bool:
    return isinstance(value, int | torch.Size | torch.dtype | torch.device)
