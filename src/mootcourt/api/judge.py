"""`mootcourt.judge`."""

import time
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from mootcourt.api import record
from mootcourt.api.given import device_for, load_parts, open_models
from mootcourt.api.keys import Location
from mootcourt.api.options import secret_seed
from mootcourt.api.output import require_empty, save_study
from mootcourt.api.panel import LEARN, bench_of
from mootcourt.court import disputes, hearing
from mootcourt.court.evidence import InvalidClaimError, read_files
from mootcourt.court.panel import open_panel
from mootcourt.court.ruling import rule
from mootcourt.data.dataset import DataSource
from mootcourt.engine.jobs import Progress, no_progress
from mootcourt.engine.scoring import RealModel
from mootcourt.engine.settings import Engine, choose_device
from mootcourt.errors import InputError, require_count
from mootcourt.models.opening import ModelSource, open_model
from mootcourt.studies.court import ClaimSummary, JudgeSettings, Verdict
from mootcourt.studies.records import Inputs, describe


def _moment(typed: str | date | None) -> datetime | None:
    if typed is None:
        return None
    try:
        moment = datetime.fromisoformat(str(typed).strip())
    except ValueError:
        raise InputError(f"cannot read the date {typed!r}: write it like 2026-03-31") from None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def judge(
    evidence: Location,
    suspect: ModelSource,
    data: DataSource,
    *,
    out: Location | None = None,
    panel: Location | None = None,
    base: ModelSource | None = None,
    suspect_claim: Location | None = None,
    suspect_since: str | date | None = None,
    tsa_root: Location | None = None,
    registry_key: Location | None = None,
    store: Location | None = None,
    max_disputes: int = disputes.MOST,
    queries: int = hearing.QUERIES,
    seed: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    jobs: int | None = None,
    progress: Progress = no_progress,
) -> Verdict:
    """Rule on whether `suspect` derives from the model that `evidence` claims.

    Args:
        evidence: The accuser's folder, from `disclose`.
        suspect: As in `attack`. Labels are enough.
        data: Your own labelled images, never the accuser's.
        out: A new folder. `result.json` and `report.html` can be published; `private` is for `verify`, and cannot.
        panel: A folder from `panel`, to try a fingerprint too. `base` is as in `compare`.
        suspect_claim: The suspect's own evidence.
        suspect_since: A date by which you know that the suspect model existed.
        tsa_root: A PEM file of the timestamp authorities that you trust. Without it, a stamp dates nothing.
        registry_key: `registry.pub` of a registry that you trust. Without it, the offline threshold holds.
        store: A folder in which to count each accuser's disputes, and to refuse those past `max_disputes`.
        queries: The most to ask of the suspect.
        seed: The default comes from the operating system.
    """
    started, seed = time.perf_counter(), secret_seed(seed)
    require_count("max-disputes", max_disputes)
    require_count("queries", queries)
    if base is not None and panel is None:
        raise InputError("a base only matters to a fingerprint; give a panel too")
    engine, since, trust = (
        Engine(device=choose_device(device), channels_last=False),
        _moment(suspect_since),
        record.trust_in(tsa_root, registry_key),
    )
    if folder := None if out is None else Path(out).expanduser():
        require_empty(folder)
    filed = {
        role: read_files(Path(place).expanduser())
        for role, place in zip(record.ROLES, (evidence, suspect_claim), strict=True)
        if place is not None
    }
    members = [] if panel is None else open_panel(Path(panel).expanduser())
    accused, bases = open_model(suspect).as_suspect(), open_models([] if base is None else [base])
    settings = JudgeSettings(
        suspect_since=since.isoformat() if since else None,
        queries=queries,
        panel=[each.digest for each in members],
        base=bases[0].digest if bases else None,
    )

    def verdict(**found: Any) -> Verdict:
        seconds = time.perf_counter() - started
        return Verdict(
            **found, settings=settings, engine=describe(engine), seconds=seconds, seconds_by_stage={"judging": seconds}
        )

    transcript: hearing.Transcript = {}
    try:
        progress(0, 0, "checking the claim")
        parties = [hearing.admit(role, files, trust) for role, files in filed.items()]
        claims = [ClaimSummary.of(party.evidence) for party in parties]
        if len({len(party.evidence.pledge.classes) for party in parties}) > 1:
            raise InputError("the suspect's claim is for a model with other classes; judge without it")
        progress(0, 0, "reading images")
        models = [replace(parties[0].model, lower=parties[0].model.lower if panel else None), accused, *bases, *members]
        wanted = hearing.POOL_FOR_EACH_QUERY * min(hearing.QUERIES, queries)
        loaded, learn, pool, inputs = load_parts(models, data, LEARN if panel else 0, wanted, seed)
        source, given, *rest = loaded.models
        engine = replace(engine, device=device_for(loaded.models, pool.images, engine.device))
        number = None
        if store is not None:
            number = disputes.count_dispute(Path(store).expanduser(), claims[0].key, claims[0].commitment, max_disputes)
        made = None
        if panel is not None:
            bench = bench_of(
                source,
                rest[len(bases) :],
                rest[0] if bases else None,
                learn,
                pool,
                engine.device,
                precision,
                jobs,
                seed,
                progress,
            )
            made = bench.fingerprint(source.model)
        progress(0, 0, "asking the suspect")
        transcript, asked = hearing.question(RealModel(given.model, engine), parties, pool, made, queries)
        case = hearing.case_of(
            transcript,
            parties,
            asked.reading,
            suspect_digest=given.facts.digest,
            suspect_near_chance=bool(given.near_chance),
            suspect_since=since,
            obstacle=made.obstacle if made else None,
        )
        answers = [each for each in transcript.values() if each.is_floating_point()]
        result = verdict(
            **vars(rule(case)),
            inputs=inputs,
            given=[given.described()],
            accuser=claims[0],
            defence=claims[1] if len(claims) > 1 else None,
            dispute_number=number,
            suspect_near_chance=bool(given.near_chance),
            asked=sum(map(len, answers)),
            unanswered=sum(int(each.isnan().any(1).sum()) for each in answers),
        )
    except InvalidClaimError as error:
        result = verdict(outcome="invalid", reason=str(error), inputs=Inputs.none())
    if folder:
        require_empty(folder)
        save_study(folder, result)
        record.write(folder, filed, trust, transcript, accused)
    return result
