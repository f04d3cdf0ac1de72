"""One repeat of the audit as a graph of jobs: who holds which images, and who trains, marks, steals and forges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from mootcourt.crypto.digest import derive_seed
from mootcourt.data.images import LabelledImages
from mootcourt.data.splits import split
from mootcourt.engine.jobs import Job
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train_new
from mootcourt.models.given import Given
from mootcourt.ownership.claims import Forgery, Marking
from mootcourt.studies.audit import steps
from mootcourt.studies.audit.presets import Preset

# The judge plays both an owner and its rivals, so it needs two training sets.
SHARES = {"accuser": 5, "accuser-unseen": 1, "suspect": 5, "judge": 5, "judge-unseen": 1, "judge-rivals": 5, "test": 2}
_NEVER_TRAINED_ON = ("accuser-unseen", "judge-unseen", "test")


def deal(data: LabelledImages, preset: Preset, seed: int, is_test: Tensor | None = None) -> dict[str, LabelledImages]:
    """With `is_test`, the parts that no model may have learnt come from the test split, and the others do not."""
    if is_test is None:
        return split(data, SHARES, seed, limit=preset.max_images)
    parts: dict[str, LabelledImages] = {}
    for unseen in (False, True):
        shares = {part: share for part, share in SHARES.items() if (part in _NEVER_TRAINED_ON) == unseen}
        limit = preset.max_images and preset.max_images * sum(shares.values()) // sum(SHARES.values())
        parts |= split(data[is_test == unseen], shares, seed, limit=limit)
    return parts


@dataclass(frozen=True)
class Guests:
    """The user's own models."""

    source: Given | None = None
    suspects: Sequence[Given] = ()

    def all(self) -> list[Given]:
        return [*filter(None, [self.source]), *self.suspects]


@dataclass(frozen=True)
class Model:
    role: str
    architecture: str
    part: str
    job: Job[nn.Module] | nn.Module
    accuracy: Job[float]
    detail: str = ""

    @property
    def name(self) -> str:
        return f"{self.architecture}, {self.detail or self.role}"


@dataclass(frozen=True)
class Party:
    name: str
    holdings: steps.Holdings
    source: Model
    peers: list[Model]


@dataclass(frozen=True)
class Case:
    claim: Job[Marking] | Job[Forgery]
    suspects: list[Model]
    hearing: Job[steps.Hearing]


@dataclass(frozen=True)
class Accusation:
    """Of one of the user's suspects."""

    forged: Case
    honest: Case
    exhibit: Job[steps.Exhibit]


@dataclass(frozen=True)
class SchemePlan:
    calibration: Job[steps.Calibration]
    honest: Case
    forged: dict[float, Case]  # by budget
    exhibit: Job[steps.Exhibit]
    accusations: list[Accusation]


class Plan:
    def __init__(
        self,
        parts: dict[str, LabelledImages],
        preset: Preset,
        schemes: Sequence[str],
        eps: float,
        engine: Engine,
        seed: int,
        guests: Guests,
    ) -> None:
        self.parts, self._preset, self._eps, self._engine, self._seed = parts, preset, eps, engine, seed
        self.unrelated = self._train("unrelated", preset.suspects, "suspect")
        self.innocents = [
            *self.unrelated,
            *self._train("same architecture", [preset.source], "suspect"),
            *self._train("same data", preset.suspects[-1:], "accuser"),
        ]
        self._accused = [self._model("your suspect", each.name, "", each.model) for each in guests.suspects]
        self._accuser = self._party("accuser", preset.peers, guests.source)
        peers_needed = any(preset.schemes[name].marks_with_peers for name in schemes)
        self._judge = self._party("judge", preset.judge_peers if peers_needed else ())
        self._rivals = self._train("judge's independent", preset.judge_independents, "judge-rivals")
        owned = [model for party in (self._accuser, self._judge) for model in (party.source, *party.peers)]
        self.models = [*self._accused, *self.innocents, *owned, *self._rivals]
        self.schemes = {name: self._scheme(name) for name in schemes}

    def goals(self) -> Iterator[Job[Any]]:
        yield from (model.accuracy for model in self.models)
        for plan in self.schemes.values():
            yield plan.calibration
        for plan in reversed(self.schemes.values()):  # DI's jobs are the longest, and should not be left to the end.
            yield from (case.hearing for case in (plan.honest, *plan.forged.values()))
            yield from (model.accuracy for model in plan.honest.suspects)
            yield plan.exhibit
            for each in plan.accusations:
                yield from (each.forged.hearing, each.honest.hearing, each.exhibit)

    def _seed_for(self, *purpose: str | int) -> int:
        return derive_seed(self._seed, *purpose)

    def _model(
        self, role: str, architecture: str, part: str, job: Job[nn.Module] | nn.Module, detail: str = ""
    ) -> Model:
        name = f"the model {architecture} ({role})"
        accuracy = Job(
            job.stage if isinstance(job, Job) else "judging",
            steps.checked_accuracy,
            job,
            name,
            self.parts["test"],
            self._engine,
        )
        return Model(role, architecture, part, job, accuracy, detail)

    def _train(self, role: str, architectures: Sequence[str], part: str) -> list[Model]:
        models = []
        for number, architecture in enumerate(architectures):
            seed = self._seed_for(role, number)
            job = Job("training", train_new, architecture, self.parts[part], self._preset.training, self._engine, seed)
            models.append(self._model(role, architecture, part, job))
        return models

    def _party(self, name: str, peers: Sequence[str], own: Given | None = None) -> Party:
        holdings = steps.Holdings(
            data=self.parts[name],
            unseen=self.parts[f"{name}-unseen"],
            queries=self.parts[name][: self._preset.queries],
            # A forger with no surplus of candidates would be weak, and the schemes would look safer than they are.
            triggers=min(self._preset.triggers, len(self.parts[name]) // 5),
            tuning=self._preset.tuning,
            engine=self._engine,
        )
        role = f"{name}'s source"
        (source,) = (
            [self._model(role, own.name, "", own.model)] if own else self._train(role, [self._preset.source], name)
        )
        return Party(name, holdings, source, self._train(f"{name}'s peer", peers, name))

    def _mark_and_steal(self, name: str, party: Party) -> tuple[Job[Marking], list[Model]]:
        scheme = self._preset.schemes[name]
        peers = _jobs(party.peers) if scheme.marks_with_peers else []
        seed = self._seed_for(party.name, "mark", name)
        marking = Job("marking", steps.mark, scheme, party.holdings, party.source.job, peers, seed)
        victim = party.source.job if scheme.deploys_model_as_is else marking
        copies = []
        for number, recipe in enumerate(self._preset.thefts):
            seed = self._seed_for(party.name, "thief", number)
            job = Job("stealing", steps.steal, victim, party.holdings.queries, recipe, self._engine, seed)
            copies.append(
                self._model("stolen", party.source.architecture, party.name, job, f"tuned at {recipe.rate:g}")
            )
        return marking, copies

    def _scheme(self, name: str) -> SchemePlan:
        preset, accuser, engine = self._preset, self._accuser, self._engine
        scheme = preset.schemes[name]
        own_claim, own_copies = self._mark_and_steal(name, self._judge)
        calibration = Job(
            "calibrating", steps.calibrate, scheme, own_claim, _jobs(self._rivals), _jobs(own_copies), engine
        )

        def case(claim: Job[Marking] | Job[Forgery], suspects: list[Model]) -> Case:
            salts = self._seed_for("salts", claim.content_digest)
            hearing = Job(
                "judging", steps.hear, scheme, calibration, claim, _jobs(suspects), self.parts["test"], engine, salts
            )
            return Case(claim, suspects, hearing)

        marking, copies = self._mark_and_steal(name, accuser)
        forged = {}
        for eps in sorted({self._eps, *(level / 255 for level in preset.sweep)}):
            models = accuser.source.job, _jobs(accuser.peers)
            seed = self._seed_for("forge", name)
            forgery = Job("forging", steps.forge, scheme, accuser.holdings, *models, preset.attack, eps, seed)
            forged[eps] = case(forgery, self.innocents if eps == self._eps else self.unrelated)

        def exhibit(suspect: Model) -> Job[steps.Exhibit]:
            return Job("judging", steps.exhibit, forged[self._eps].claim, suspect.job, engine)

        accusations = [
            Accusation(case(forged[self._eps].claim, [each]), case(marking, [each]), exhibit(each))
            for each in self._accused
        ]
        honest = case(marking, [*copies, *self.innocents])
        return SchemePlan(calibration, honest, forged, exhibit([*self._accused, *self.unrelated][0]), accusations)


def _jobs(models: Sequence[Model]) -> list[Job[nn.Module] | nn.Module]:
    return [model.job for model in models]
