"""A lowered graph as a torch module. It is plain data, so the cache can hold it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn

from mootcourt.crypto.digest import digest
from mootcourt.models.graph.operators import OPERATORS
from mootcourt.store.cache import Record

_SEEN_BY_FOLDING = ("Add", "Relu")


@dataclass(frozen=True)
class Slot(Record):
    """The result of an earlier step, counted from 1, or the input."""

    number: int


@dataclass(frozen=True)
class Constant(Record):
    name: str


@dataclass(frozen=True)
class Size(Record):
    """A whole number that grows with the batch."""

    fixed: int
    per_image: int


@dataclass(frozen=True)
class Step(Record):
    operator: str | int  # A number stands for that layer.
    arguments: list[Any]
    attributes: dict[str, Any]


@fx.wrap  # Tracing then records the call, and stays out of code that branches on shapes.
def _operate(name: str, arguments: list[Any], attributes: dict[str, Any]) -> Any:
    return OPERATORS[name](*arguments, **attributes)


def in_fixed_batches(function: Callable[[Tensor], Tensor], inputs: Tensor, size: int) -> Tensor:
    """For a model that takes exactly `size` images. The last is repeated to fill up."""
    filled = torch.cat([inputs, inputs[-1:].expand(-len(inputs) % size, *inputs.shape[1:])])
    return torch.cat([function(batch).reshape(size, -1) for batch in filled.split(size)])[: len(inputs)]


class Graph(nn.Module):
    """Only convolutions, dense layers and batch norm have parameters; they are torch's own layers."""

    def __init__(self, steps: list[Step], layers: Sequence[nn.Module], constants: dict[str, Tensor]) -> None:
        super().__init__()
        self.steps = steps
        self.layers = nn.ModuleList(layers)
        self.batch: int | None = None  # set where the steps hold for one batch size only
        self.gives_logits = False  # whether a final softmax was taken off
        for name, value in constants.items():
            self.register_buffer(name, value)
        self._last_use = {
            each.number: at for at, step in enumerate(steps, 1) for each in step.arguments if isinstance(each, Slot)
        }

    def extra_repr(self) -> str:
        return f"steps={digest(self.steps)}, batch={self.batch}"

    def forward(self, inputs: Tensor) -> Tensor:
        return in_fixed_batches(self._run, inputs, self.batch) if self.batch else self._run(inputs)

    def _run(self, inputs: Tensor) -> Tensor:
        values = {0: inputs}

        def resolved(argument: Any) -> Any:
            match argument:
                case Slot(number):
                    return values[number]
                case Constant(name):
                    return getattr(self, name)
                case Size(fixed, per_image):
                    return fixed + per_image * inputs.shape[0]
                case list():
                    return [resolved(each) for each in argument]
            return argument

        for at, step in enumerate(self.steps, 1):
            arguments = resolved(step.arguments)
            if isinstance(step.operator, int):
                values[at] = self.layers[step.operator](*arguments)
            elif step.operator in _SEEN_BY_FOLDING:
                values[at] = OPERATORS[step.operator](*arguments)
            else:
                values[at] = _operate(step.operator, arguments, step.attributes)
            if not any(isinstance(each, Slot | Constant) for each in step.arguments):  # It was made from sizes alone.
                values[at] = values[at].to(inputs.device)
            for each in step.arguments:
                if isinstance(each, Slot) and self._last_use[each.number] == at:
                    values.pop(each.number, None)
        return values[len(self.steps)]
