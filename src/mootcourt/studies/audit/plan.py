"""One repeat of the audit as a graph of jobs: who holds which images, and who trains, marks, steals and forges."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from mootcourt.crypto.digest import derive_seed
from mootcourt.data.images import LabelledImages
from mootcourt.data.splits import split
from mootcourt.engine.estimate import effort, training_job
from mootcourt.engine.jobs import Bundle, Effort, Fresh, Job, StepKind
from mootcourt.engine.settings import Engine
from mootcourt.models.given import Given
from mootcourt.ownership.claims import Forgery, Marking, Owner
from mootcourt.ownership.forgeries import GENERIC
from mootcourt.ownership.forging import Triggers
from mootcourt.ownership.scheme import Scheme
from mootcourt.studies.audit import steps
from mootcourt.studies.audit.presets import PAPER_SCHEMES, Preset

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


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What is asked for."""

    schemes: Mapping[str, Scheme]  # A name that the preset lacks is of the user's own.
    eps: float
    league: bool = False
    exercises: Sequence[str] = ()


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

    def owner(self, seed: int, **changes: object) -> Bundle:
        own = {"model": self.source.job, "peers": jobs_of(self.peers), "seed": seed}
        return Bundle(Owner, vars(self.holdings) | own | changes)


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
    scheme: Scheme
    argument: Scheme | Fresh  # the same, for a job
    calibration: Job[steps.Calibration] | steps.Calibration
    copies: list[Model]
    honest: Case
    forged: dict[float, Case]  # by budget
    exhibit: Job[steps.Exhibit]
    accusations: list[Accusation]

    def goals(self) -> Iterator[Job[Any]]:
        yield from (case.hearing for case in (self.honest, *self.forged.values()))
        yield from (model.accuracy for model in self.copies)
        yield self.exhibit
        for each in self.accusations:
            yield from (each.forged.hearing, each.honest.hearing, each.exhibit)


class Plan:
    def __init__(
        self, parts: dict[str, LabelledImages], preset: Preset, scope: Scope, engine: Engine, seed: int, guests: Guests
    ) -> None:
        self.parts, self.preset, self.scope, self.engine, self._seed = parts, preset, scope, engine, seed
        self.unrelated = self.train("unrelated", preset.suspects, "suspect")
        self.innocents = [
            *self.unrelated,
            *self.train("same architecture", [preset.source], "suspect"),
            *self.train("same data", preset.suspects[-1:], "accuser"),
        ]
        self._accused = [self._model("your suspect", each.name, "", each.model) for each in guests.suspects]
        self.accuser = self._party("accuser", preset.peers, guests.source)
        peers_needed = scope.exercises or any(scheme.marks_with_peers for scheme in scope.schemes.values())
        self.judge = self._party("judge", preset.judge_peers if peers_needed else ())
        self.rivals = self.train("judge's independent", preset.judge_independents, "judge-rivals")
        owned = [model for party in (self.accuser, self.judge) for model in (party.source, *party.peers)]
        self.models = [*self._accused, *self.innocents, *owned, *self.rivals]
        self.schemes = {name: self.scheme(name, scheme) for name, scheme in scope.schemes.items()}

    def goals(self) -> Iterator[Job[Any]]:
        yield from (model.accuracy for model in self.models)
        yield from (plan.calibration for plan in self.schemes.values() if isinstance(plan.calibration, Job))
        for plan in reversed(self.schemes.values()):  # The later schemes' jobs are the longest.
            yield from plan.goals()

    def seed_for(self, *purpose: str | int) -> int:
        return derive_seed(self._seed, *purpose)

    @cached_property
    def judges_images(self) -> LabelledImages:
        return self.parts["judge"] + self.parts["judge-rivals"]

    @cached_property
    def generic_triggers(self) -> dict[str, Job[Triggers]]:
        attack = self.preset.attack, self.scope.eps
        return {
            name: Job(
                "forging", steps.triggers, make, self.accuser.owner(self.seed_for("forge", name)), *attack
            ).taking(*self._forging_efforts)
            for name, make in GENERIC.items()
        }

    @cached_property
    def _forging_efforts(self) -> list[Effort]:
        passes = self.preset.attack.passes(self.accuser.holdings.triggers, len(self.accuser.holdings.data))
        return [
            effort("gradient", each.job, self.engine, passes) for each in (self.accuser.source, *self.accuser.peers)
        ]

    def _model(
        self, role: str, architecture: str, part: str, job: Job[nn.Module] | nn.Module, detail: str = ""
    ) -> Model:
        stage = job.stage if isinstance(job, Job) else "judging"
        check = steps.accuracy_of_copy if role == "stolen" else steps.checked_accuracy
        accuracy = Job(stage, check, job, f"the model {architecture} ({role})", self.parts["test"], self.engine)
        return Model(role, architecture, part, job, accuracy, detail)

    def train(self, role: str, architectures: Sequence[str], part: str) -> list[Model]:
        models = []
        for number, architecture in enumerate(architectures):
            seed = self.seed_for(role, number)
            job = training_job(architecture, self.parts[part], self.preset.training, self.engine, seed)
            models.append(self._model(role, architecture, part, job))
        return models

    def _party(self, name: str, peers: Sequence[str], own: Given | None = None) -> Party:
        holdings = steps.Holdings(
            data=self.parts[name],
            unseen=self.parts[f"{name}-unseen"],
            queries=self.parts[name][: self.preset.queries],
            # A forger with no surplus of candidates would be weak, and the schemes would look safer than they are.
            triggers=min(self.preset.triggers, len(self.parts[name]) // 5),
            tuning=self.preset.tuning,
            engine=self.engine,
        )
        role = f"{name}'s source"
        (source,) = (
            [self._model(role, own.name, "", own.model)] if own else self.train(role, [self.preset.source], name)
        )
        return Party(name, holdings, source, self.train(f"{name}'s peer", peers, name))

    def copies(self, party: Party, victim: Job[Any] | nn.Module) -> list[Model]:
        copies = []
        for number, recipe in enumerate(self.preset.thefts):
            seed = self.seed_for(party.name, "thief", number)
            job = Job("stealing", steps.steal, victim, party.holdings.queries, recipe, self.engine, seed)
            job.taking(
                effort("training", party.source.job, self.engine, recipe.images_seen(len(party.holdings.queries)))
            )
            copies.append(
                self._model("stolen", party.source.architecture, party.name, job, f"tuned at {recipe.rate:g}")
            )
        return copies

    def scheme(self, name: str, scheme: Scheme) -> SchemePlan:
        preset, accuser, engine, eps = self.preset, self.accuser, self.engine, self.scope.eps
        scheme = scheme.with_judges_images(self.judges_images)
        argument = scheme if name in preset.schemes else Fresh(scheme)

        def scoring(models: Sequence[Model]) -> list[Effort]:
            kind: StepKind = "gradient" if scheme.needs == "gradients" else "answer"
            passes = scheme.scoring_passes(len(accuser.holdings.unseen), len(accuser.holdings.unseen.classes))
            return [effort(kind, each.job, engine, *passes) for each in models if any(passes)]

        def mark_and_steal(party: Party) -> tuple[Job[Marking], list[Model]]:
            peers = jobs_of(party.peers) if scheme.marks_with_peers else []
            # A checkpoint could be of an earlier version of the user's code.
            own_engine = engine if argument is scheme else replace(engine, checkpoints=None)
            owner = party.owner(self.seed_for(party.name, "mark", name), peers=peers, engine=own_engine)
            marking = Job("marking", steps.mark, argument, owner)
            tunes = not scheme.deploys_model_as_is and not scheme.marks_answers_only
            marking.taking(
                effort(
                    "training", party.source.job, engine, tunes * preset.tuning.images_seen(len(party.holdings.data))
                ),
                effort("gradient", party.source.job, engine, scheme.marking_passes(len(party.holdings.queries))),
                *scoring([party.source]),
            )
            return marking, self.copies(party, party.source.job if scheme.deploys_model_as_is else marking)

        calibration: Job[steps.Calibration] | steps.Calibration
        if (fixed := scheme.threshold()) is None:
            own_claim, own_copies = mark_and_steal(self.judge)
            models = jobs_of(self.rivals), jobs_of(own_copies)
            calibration = Job("calibrating", steps.calibrate, argument, own_claim, *models, engine)
            calibration.taking(*scoring([*self.rivals, *own_copies]))
        else:
            calibration = steps.Calibration.fixed(fixed)

        def case(claim: Job[Marking] | Job[Forgery], suspects: list[Model]) -> Case:
            salts, test = self.seed_for("salts", name), self.parts["test"]
            hearing = Job("judging", steps.hear, argument, calibration, claim, jobs_of(suspects), test, engine, salts)
            return Case(claim, suspects, hearing.taking(*scoring([accuser.source, *suspects])))

        marking, copies = mark_and_steal(accuser)
        forged, forger = {}, accuser.owner(self.seed_for("forge", name))
        sweep = preset.sweep if name in PAPER_SCHEMES or not self.scope.league else ()
        for budget in sorted({eps, *(level / 255 for level in sweep)}):
            forgery = Job("forging", steps.forge, argument, marking, forger, preset.attack, budget)
            forgery.taking(*self._forging_efforts)
            forged[budget] = case(forgery, self.innocents if budget == eps else self.unrelated)

        def exhibit(suspect: Model) -> Job[steps.Exhibit]:
            return Job("judging", steps.exhibit, forged[eps].claim, suspect.job, engine)

        return SchemePlan(
            scheme=scheme,
            argument=argument,
            calibration=calibration,
            copies=copies,
            honest=case(marking, [*copies, *self.innocents]),
            forged=forged,
            exhibit=exhibit([*self._accused, *self.unrelated][0]),
            accusations=[
                Accusation(case(forged[eps].claim, [each]), case(marking, [each]), exhibit(each))
                for each in self._accused
            ],
        )


def jobs_of(models: Sequence[Model]) -> list[Job[nn.Module] | nn.Module]:
    return [model.job for model in models]
