"""The league table, from its finished jobs."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from statistics import fmean

from mootcourt.engine.jobs import Runner
from mootcourt.ownership.judge import Ruling, Thresholds
from mootcourt.studies.audit import result
from mootcourt.studies.audit.league import Chase, Fixtures
from mootcourt.studies.audit.plan import Model, SchemePlan
from mootcourt.studies.statistics import sd, wilson

RUINED = 0.05  # A theft that loses more accuracy than this removes nothing worth having.
THRESHOLDS = [threshold.name for threshold in fields(Thresholds)]


def disputes(heard: Iterable[tuple[int, Model, Ruling]], runner: Runner) -> result.Disputes:
    """From the repeat, the suspect and the ruling of each."""
    each = [
        result.Dispute(
            repeat=repeat,
            suspect=suspect.name,
            suspect_accuracy=runner.result(suspect.accuracy),
            score=ruling.suspect_score,
            failed=ruling.failed,
        )
        for repeat, suspect, ruling in heard
    ]
    scores = [dispute.score for dispute in each]
    upheld = {name: sum(not dispute.failed[name] for dispute in each) for name in THRESHOLDS}
    return result.Disputes(score=fmean(scores), sd=sd(scores), upheld=upheld, disputes=each)


def _tally(outcomes: Iterable[bool]) -> result.Tally:
    hits = list(outcomes)
    return result.Tally(hits=sum(hits), of=len(hits), interval=wilson(sum(hits), len(hits)) if hits else None)


def _theft(name: str, bits: int | None, repeat: int, chase: Chase, victims_accuracy: float) -> result.Theft:
    return result.Theft(
        name=name,
        bits=bits,
        repeat=repeat,
        accuracy=chase.accuracy,
        counts=chase.accuracy is not None and chase.accuracy >= victims_accuracy - RUINED,
        score=chase.ruling.suspect_score if chase.ruling else None,
        caught=bool(chase.ruling and not chase.ruling.failed["mixed"]),
        failure=chase.failure,
    )


def _why_not(rulings: Sequence[Ruling]) -> str | None:
    if any(not each.failed["mixed"] for each in rulings):
        return None
    if all(each.objection for each in rulings):
        return rulings[0].objection
    if all("suspect" in each.failed["mixed"] for each in rulings):
        return (
            f"no innocent scores over {max(each.suspect_score for each in rulings):.0%}, which is under the threshold"
        )
    return f"the accuser's own model scores {rulings[0].source_score:.0%}, and fails the check on the source"


def _attempt(
    name: str, suspects: Sequence[list[Model]], rulings: Sequence[list[Ruling]], standard: float | None, runner: Runner
) -> result.Attempt:
    """Both sequences are by repeat."""
    heard = [
        (repeat, *pair)
        for repeat, each in enumerate(zip(suspects, rulings, strict=True))
        for pair in zip(*each, strict=True)
    ]
    return result.Attempt(
        **vars(disputes(heard, runner)), name=name, standard=standard, reason=_why_not([ruling for *_, ruling in heard])
    )


def standing(plans: Sequence[SchemePlan], repeats: Sequence[Fixtures], eps: float, runner: Runner) -> result.Standing:
    thefts, quantized, exact, accused = [], [], [], []
    for repeat, (plan, own) in enumerate(zip(plans, repeats, strict=True)):
        honest, (copy, *chases) = runner.result(plan.honest.hearing), runner.result(own.chases)
        exact.append(bool(copy.ruling and not copy.ruling.failed["mixed"]))
        accused += [not ruling.failed["mixed"] for ruling in honest.rulings[len(plan.copies) :]]
        tuned = [
            (model.detail, Chase(runner.result(model.accuracy), None, ruling))
            for model, ruling in zip(plan.copies, honest.rulings, strict=False)
        ]
        for name, chase in (*tuned, *zip(own.thefts, chases, strict=False)):
            thefts.append(_theft(name, None, repeat, chase, honest.source_accuracy))
        for (kind, bits), chase in zip(own.widths, chases[len(own.thefts) :], strict=True):
            quantized.append(_theft(kind, bits, repeat, chase, honest.source_accuracy))

    innocents = [plan.forged[eps].suspects for plan in plans]
    own_rulings = [runner.result(plan.forged[eps].hearing).rulings for plan in plans]
    forgeries = [_attempt(f"its own ({plans[0].scheme.forgery})", innocents, own_rulings, None, runner)]
    for name, *hearings in zip(repeats[0].forgeries, *(runner.result(each.generic) for each in repeats), strict=True):
        standard = fmean(score for hearing in hearings for score in hearing.standard)
        forgeries.append(_attempt(name, innocents, [hearing.rulings for hearing in hearings], standard, runner))
    best = max(forgeries, key=lambda each: each.upheld["mixed"])

    losses, margins = zip(*(runner.result(each.cost) for each in repeats), strict=True)
    cost, margin = fmean(losses), fmean(margins) / len(margins) ** 0.5
    return result.Standing(
        cost=cost,
        cost_interval=[cost - margin, cost + margin],
        exact_copy=_tally(exact),
        survived=_tally(each.caught for each in thefts if each.counts),
        accused=_tally(accused),
        accepted=_tally(not dispute.failed["mixed"] for dispute in best.disputes),
        thefts=thefts,
        quantized=quantized,
        forgeries=forgeries,
    )


def ranking(standings: dict[str, result.Standing]) -> list[str]:
    """Those that convict no innocent come first. Then it is by copies caught less innocents convicted, and by cost."""

    def merit(name: str) -> tuple[bool, float, float]:
        own = standings[name]
        return own.is_sound, own.survived.share - own.accused.share - own.accepted.share, -own.cost

    return sorted(standings, key=merit, reverse=True)
