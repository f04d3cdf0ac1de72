"""The exercises by group, as jobs; and their outcomes over repeats."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import cycle, islice

from mootcourt.court.panel import SIZE as PANEL_SIZE
from mootcourt.engine.jobs import Bundle, Job, Runner
from mootcourt.errors import NotApplicableError
from mootcourt.models.quantizers import FLOAT_BITS
from mootcourt.studies.audit import steps
from mootcourt.studies.audit.exercises import countermeasures, opponents, quantized, timestamps, white_box
from mootcourt.studies.audit.exercises.cast import Brief, Cast, Outcome
from mootcourt.studies.audit.plan import Party, Plan, jobs_of
from mootcourt.studies.audit.presets import Preset
from mootcourt.studies.statistics import mean

GROUPS = ("countermeasures", "opponents", "quantized", "white-box", "timestamps")


@dataclass(frozen=True)
class Exercise:
    title: str  # for its row, should it not apply
    stage: Callable[..., list[Outcome]]
    schemes: tuple[str, ...] = ()  # whose briefs it takes


def _groups(preset: Preset) -> dict[str, list[Exercise]]:
    widths = [("float", FLOAT_BITS), *((kind, bits) for kind, each in preset.widths.items() for bits in each)]
    return {
        "countermeasures": [
            Exercise("Replayed generation", countermeasures.replayed_generation, ("adi",)),
            Exercise("Screening", countermeasures.screening, ("adi",)),
            Exercise("Issued watermark", countermeasures.issued_watermark, ("adi",)),
            Exercise("Issued fingerprint", countermeasures.issued_fingerprint, ("lukas",)),
            Exercise("Detector", countermeasures.detection, ("adi", "lukas")),
            Exercise("Adversarial training", countermeasures.adversarial_training, ("adi",)),
            Exercise("Signed queries", countermeasures.signed_queries, ("dawn",)),
            Exercise("Sealed tilt", countermeasures.seal, ("sealed",)),
            Exercise("Sealed triggers", countermeasures.seal, ("sealed-triggers",)),
        ],
        "opponents": [
            Exercise("Holding the suspect", opponents.holding_the_suspect, ("adi", "sealed")),
            Exercise("Querying the suspect", opponents.querying_the_suspect, ("adi", "sealed")),
            Exercise("Repeated disputes", opponents.repeating_disputes, ("adi", "sealed")),
            Exercise("A consensus", opponents.registering_a_consensus, ("sealed",)),
            Exercise("A shared seed", opponents.sharing_a_seed, ("sealed",)),
            Exercise("A shared base", opponents.sharing_a_base, ("sealed",)),
            Exercise("Planted data", opponents.planting_data, ("sealed", "sealed-triggers")),
        ],
        "quantized": [
            Exercise(quantized.title(*each), partial(quantized.innocent_at, *each), ("adi",)) for each in widths
        ],
        "white-box": [
            Exercise("Uchida", white_box.uchida),
            Exercise("DeepMarks", white_box.deepmarks),
            Exercise("DeepSigns", white_box.deepsigns),
            Exercise("Passport layers", white_box.passport_layers),
            Exercise("Proof-of-learning", white_box.proof_of_learning),
        ],
        "timestamps": [
            Exercise("A recovered mark", timestamps.recovering_the_mark, ("zhang-content",)),
            Exercise("A second mark", timestamps.adding_a_second_mark, ("adi",)),
            Exercise("A fake mark", timestamps.extracting_a_fake_mark, ("adi",)),
        ],
    }


def _staged(stage: Callable[..., list[Outcome]], cast: Cast, briefs: list[Brief]) -> list[Outcome]:
    with steps.as_obstacle():
        return stage(cast, *briefs)


def _cast(plan: Plan, group: str) -> Bundle:
    def owner(party: Party) -> Bundle:
        return party.owner(plan.seed_for(party.name, "exercises"))

    missing = islice(cycle(plan.preset.judge_peers), max(0, PANEL_SIZE - len(plan.rivals) - len(plan.judge.peers)))
    panel = [*plan.rivals, *plan.judge.peers, *plan.train("judge's panel", list(missing), "judge-rivals")]
    triggers = {name: plan.generic_triggers[name] for name in quantized.FORGERIES}
    return Bundle(
        Cast,
        {
            "accuser": owner(plan.accuser),
            "accusers_copies": jobs_of(plan.copies(plan.accuser, plan.accuser.source.job)),
            "triggers": Bundle(dict, triggers),
            "judge": owner(plan.judge),
            "judges_copies": jobs_of(plan.copies(plan.judge, plan.judge.source.job)),
            "rivals": jobs_of(plan.rivals),
            "panel": jobs_of(panel) if group == "opponents" else [],
            "innocents": jobs_of(plan.unrelated),
            "suspects_data": plan.parts["suspect"],
            "test": plan.parts["test"],
            "preset": replace(plan.preset, schemes={}),
            "eps": plan.scope.eps,
            "seed": plan.seed_for("exercises"),
        },
    )


Planned = list[tuple[str, Job[list[Outcome]]]]


def planned(plan: Plan, group: str) -> Planned:
    @cache
    def brief(name: str) -> Bundle:
        own = plan.scheme(name, plan.preset.schemes[name])
        claims = {
            "marking": own.honest.claim,
            "copies": jobs_of(own.copies),
            "forgery": own.forged[plan.scope.eps].claim,
        }
        return Bundle(Brief, {"scheme": own.scheme, "calibration": own.calibration, "engine": plan.engine, **claims})

    cast = _cast(plan, group)
    return [
        (each.title, Job("exercises", _staged, each.stage, cast, [*map(brief, each.schemes)]))
        for each in _groups(plan.preset)[group]
    ]


def gathered(repeats: Sequence[Planned], runner: Runner) -> list[Outcome]:
    """Counts are summed and figures averaged. A note is the first repeat's."""
    rows: dict[tuple[str, str], list[Outcome]] = {}
    for title, job in (each for planned in repeats for each in planned):
        try:
            found = runner.result(job)
        except NotApplicableError as error:
            found = [Outcome(defence=title, party="", honest=False, upheld=0, disputes=0, note=str(error))]
        for each in found:
            rows.setdefault((each.defence, each.party), []).append(each)
    return [
        replace(
            same[0],
            upheld=sum(each.upheld for each in same),
            disputes=sum(each.disputes for each in same),
            score=mean([each.score for each in same]),
            threshold=mean([each.threshold for each in same]),
            accuracy=mean([each.accuracy for each in same]),
        )
        for same in rows.values()
    ]
