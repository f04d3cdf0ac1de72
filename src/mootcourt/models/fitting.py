"""Tries an opened model on the user's images, to find its input convention and to check our copy of it."""

import math
import secrets
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor, nn

from mootcourt.crypto.digest import digest
from mootcourt.data.images import LabelledImages, Shape, to_floats
from mootcourt.errors import InputError, UnmeasurableError, first_line
from mootcourt.models import classes
from mootcourt.models.conventions import (
    NO_ANSWER,
    AsLogits,
    Convention,
    Prepare,
    candidates,
    hits_by_class,
    in_order_of,
    labels_of,
    output_kind,
)
from mootcourt.models.given import NOT_SOUGHT, Description, Given
from mootcourt.models.graph.builder import NoGraphError
from mootcourt.models.kernels import QuickKernels
from mootcourt.models.served import ACCESS, Served, in_chunks
from mootcourt.models.sources.opened import Opened
from mootcourt.models.sources.remote import Remote
from mootcourt.models.workings import Workings, examine

CHECKED, _REMOTE_PROBE = 256, 64  # images
_FIRST_ROUND = 16
_LEAST_AGREEMENT = 0.75  # Under this, our copy is of some other function.


class _FailedRunError(InputError):
    """Another layout may still work."""


class Fitting:
    """One model, as it is tried on `probe`."""

    def __init__(self, opened: Opened, probe: LabelledImages) -> None:
        self.opened, self._remote = opened, opened.runtime if isinstance(opened.runtime, Remote) else None
        self.names = classes.real_names(opened.card.classes or ())
        self._probe = probe[:_REMOTE_PROBE] if self._remote else probe
        if self._remote:
            self._remote.classes = self.names or probe.classes
        self._shapes: dict[str, Shape] = {
            layout: (channels or probe.shape[0], height or probe.shape[1], width or probe.shape[2])
            for layout, (channels, height, width) in opened.inputs().items()
        }
        self._outputs = cache(self._run)
        self._candidates = self._that_run()
        first = self._outputs(self._candidates[0], 0, 2)
        if self._remote and first.isnan().all():  # Only an answer shows what the outputs are.
            first = self._outputs(self._candidates[0], 0, _REMOTE_PROBE)
        self._gives_labels = opened.card.output == "labels" or bool(self._remote and self._remote.gives_labels)
        if self._remote and self._remote.gives_names:
            self.names = tuple(self._remote.classes)
        # A model that only gives labels does not show how many classes it has.
        self.width = (
            len(opened.card.classes or self.names) or self._graph_width() if self._gives_labels else first.shape[1]
        )
        if len(opened.card.classes or ()) not in (0, self.count):
            raise InputError(
                f"{opened.name} has {self.count} outputs, but {len(opened.card.classes or ())} class names"
            )

    @property
    def count(self) -> int:
        return max(2, self.width) if self.width else 0

    def _graph_width(self) -> int:
        example = self._prepare(self._candidates[0])(to_floats(self._probe.images[:1]))
        with suppress(NoGraphError):
            if self.opened.lower and (graph := self.opened.lower(example.shape[1:])).gives_logits:
                return int(graph(example).numel())
        return 0

    def count_from_data(self) -> int:
        names = self._probe.classes
        seen = self._outputs(self._candidates[0], 0, _FIRST_ROUND).nan_to_num(0).max()
        numbered = all(map(classes.is_number, names))
        return max(2, 1 + max([int(seen), *map(int, names)]) if numbered else len(names))

    def _prepare(self, convention: Convention) -> Prepare:
        wanted, rank = self._shapes[convention.layout], len(self.opened.dims or "CHW")
        flat = {1: [math.prod(wanted)], 2: wanted[1:], 3: ()}[rank]
        return Prepare(convention, self._probe.shape, wanted, flat)

    def _rows(self, inputs: Tensor) -> Tensor:
        with QuickKernels():
            outputs = self.opened.runtime(inputs.clone())
        if not isinstance(outputs, Tensor):
            raise TypeError(f"it returns a {type(outputs).__name__}")
        if outputs.shape[:1] != inputs.shape[:1] or outputs[0].squeeze().ndim > 1:
            raise ValueError(f"its output is shaped {tuple(outputs.shape)}")
        return outputs.reshape(len(inputs), -1).float()

    def _run(self, convention: Convention, start: int, end: int) -> Tensor:
        prepare = self._prepare(convention)
        try:
            return in_chunks(self._rows, prepare, self._probe.images[start:end])
        except (InputError, UnmeasurableError):
            raise
        except Exception as error:  # The user's code can fail in any way.
            raise _FailedRunError(
                f"{self.opened.name} does not map images shaped {prepare.wanted} to logits: {first_line(error)}"
            ) from error

    def _that_run(self) -> list[Convention]:
        working: list[Convention] = []
        failures = []
        for layout, shape in self._shapes.items():
            if working and shape[0] == 1 and len(self.opened.dims or ()) == 1:  # Flattened, grey has one layout.
                continue
            own = candidates(self.opened.card, shape[0], [layout])
            try:
                self._outputs(own[0], 0, 2)
                working += own
            except _FailedRunError as error:
                failures.append(error)
        if not working:
            raise failures[0]
        return working

    def _scores(self, convention: Convention, count: int) -> tuple[Tensor, str]:
        """Its outputs on the first `count` images, from rounds that double, and their kind."""
        edges = [0, *(_FIRST_ROUND << n for n in range(12) if _FIRST_ROUND << n < count), count]
        parts = [self._outputs(convention, start, end) for start, end in pairwise(edges)]
        outputs = torch.cat([part.expand(-1, max(each.shape[1] for each in parts)) for part in parts])
        if kind := "labels" if self._gives_labels else self.opened.card.output:
            return outputs, kind
        if count >= _FIRST_ROUND or self._remote:
            return outputs, output_kind(outputs)
        # So few logits may all lie in [0,1] by chance.
        negatives = in_chunks(self._rows, self._prepare(convention), 255 - self._probe.images[:count])
        return outputs, output_kind(torch.cat([outputs, negatives]))

    def _logits(self, convention: Convention, count: int) -> Tensor:
        outputs, kind = self._scores(convention, count)
        logits: Tensor = AsLogits(kind, self.width)(outputs)
        return logits

    def _search(self, truth: Tensor) -> tuple[Convention, dict[str, list[int]]]:
        """Each round drops the conventions that are clearly behind. Among equals, the surest of the truth wins."""
        tried: dict[str, list[int]] = {}
        running, count = self._candidates, 0
        while len(running) > 1 and count < len(truth):
            count = min(len(truth), max(_FIRST_ROUND, 2 * count))
            logits = {each: self._logits(each, count) for each in running}
            right = {each: labels_of(logits[each]) == truth[:count] for each in running}
            chances = {
                each: logits[each].log_softmax(1)[range(count), truth[:count]].clamp(min=-10) for each in running
            }
            tried |= {str(each): [int(right[each].sum()), count] for each in running}
            running = sorted(running, key=lambda each: (-int(right[each].sum()), -float(chances[each].nansum())))
            best = right[running[0]]
            # McNemar's test, at three standard errors.
            running = [
                each for each in running if best.sum() - right[each].sum() <= 3 * (best != right[each]).sum().sqrt()
            ]
        return running[0], tried

    def _near_chance(self, convention: Convention, truth: Tensor) -> str | None:
        return _chance_fault(labels_of(self._logits(convention, len(truth))), truth, self.count)

    def _unshuffled(self, truth: Tensor, count: int) -> Tensor:
        """`truth` in the order of classes that suits the model best, under any convention."""
        if count < 6 * len(truth.unique()):  # With so few, some order suits any model.
            return truth
        logits = [self._logits(each, count) for each in self._candidates]
        trials = [(labels_of(each), in_order_of(each, truth[:count])[truth]) for each in logits]
        answers, best = max(trials, key=lambda trial: int((trial[0] == trial[1][:count]).sum()))
        return best if (answers == best[:count]).float().mean() > 0.4 + 0.4 / self.count else truth

    def finish(self, own: Tensor | None, columns: Sequence[int], *, rest: bool) -> Given:
        """`own` has this model's output for each class of the probe, if the probe has classes."""
        opened, truth = self.opened, None if own is None else own[self._probe.labels]
        convention, tried = (self._candidates[0], {}) if truth is None else self._search(truth)
        count = min(len(self._probe), CHECKED)
        if truth is not None and opened.may_shuffle_classes and self._near_chance(convention, truth[:count]):
            truth = self._unshuffled(truth, count)
            convention, tried = self._search(truth)
        outputs, kind = self._scores(convention, count)
        if not self._remote and not outputs.isfinite().all():
            raise InputError(f"{opened.name} must give finite logits, but gives NaN or infinity")
        answers = labels_of(self._logits(convention, count))
        if (answers == NO_ANSWER).all():
            raise UnmeasurableError(f"{opened.name} found nothing to classify in any of {count} images")

        prepare, read = self._prepare(convention), AsLogits(kind, self.width, columns, rest=rest)
        identity = digest((opened.digest, repr(prepare), repr(read)))
        agreement, obstacle = None, None if opened.lower else "it is remote" if self._remote else NOT_SOUGHT
        layers: nn.Module | None = None
        model: nn.Module
        if isinstance(opened.runtime, nn.Module):
            model = layers = nn.Sequential(prepare, opened.runtime, read).eval()
        else:
            if opened.lower:
                try:
                    layers, agreement = self._copy(prepare, read, answers)
                except NoGraphError as error:
                    obstacle = str(error)
            # No later run may reuse a job that asked a server: its answers may have failed or changed.
            model = Served(opened.runtime, prepare, read, layers, secrets.token_hex(32) if self._remote else identity)
        workings = Workings(obstacle) if layers is None else examine(layers, self._probe.images)
        description = Description(
            name=opened.name,
            form=opened.form,
            digest=opened.digest,
            shape=list(prepare.wanted),
            layout=convention.layout,
            range=list(convention.range),
            mean=list(convention.mean),
            std=list(convention.std),
            channel_order=convention.channel_order,
            convention_from=opened.stated_by if len(self._candidates) == 1 else "a search" if tried else None,
            conventions_tried=tried,
            output=kind,
            classes=self.count,
            quantization=opened.quantization,
            access=list(ACCESS[: 4 if workings.obstacle is None else 1 if kind == "labels" else 2]),
            no_gradients_because=workings.obstacle,
            agreement=agreement,
        )
        fault = None if truth is None else self._near_chance(convention, truth[:count])
        return Given(
            model, description, identity, self._remote, fault, workings.dead, workings.coarse, labels_of(read(outputs))
        )

    def _copy(self, prepare: Prepare, read: AsLogits, answers: Tensor) -> tuple[nn.Module, list[int]]:
        """Our differentiable copy, and on how many of the images it gives the runtime's label."""
        assert self.opened.lower
        try:
            graph = self.opened.lower(prepare(to_floats(self._probe.images[:1])).shape[1:])
        except InputError as error:
            raise InputError(f"cannot read {self.opened.name}: {error}") from None
        outputs = in_chunks(graph, prepare, self._probe.images[: len(answers)]).reshape(len(answers), -1)
        if max(2, outputs.shape[1]) != self.count:
            raise NoGraphError("our copy of it has other outputs")
        kind, width = "logits" if graph.gives_logits else read.kind, outputs.shape[1]
        agreed = int((labels_of(AsLogits(kind, width)(outputs)) == answers).sum())
        if agreed < _LEAST_AGREEMENT * len(answers) - 1:
            raise NoGraphError(f"our copy of it gives its label on only {agreed} of {len(answers)} images")
        own_read = AsLogits(kind, width, read.columns, rest=bool(read.rest))
        return nn.Sequential(prepare, graph, own_read).eval(), [agreed, len(answers)]


def _chance_fault(answers: Tensor, truth: Tensor, outputs: int) -> str | None:
    """Near chance is within a tenth of the way from guessing to perfect, as a mean over classes."""
    hits, sizes = hits_by_class(answers, truth)
    chance = 1 / (len(sizes) if len(sizes) > 1 else outputs)
    if sizes.sum() < 10 or (hits / sizes).mean() >= chance + (1 - chance) / 10:
        return None
    return f"{int(hits.sum())} of {int(sizes.sum())} images right is near chance"
