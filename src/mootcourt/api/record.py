"""The private part of a judge's folder, and `mootcourt.verify`, which replays the verdict from it."""

import io
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import rfc8785
import torch

from mootcourt.api.keys import Location, read_pem
from mootcourt.court import hearing
from mootcourt.court.evidence import Files, InvalidClaimError, Trust, open_evidence, read_files, sha256
from mootcourt.court.ruling import rule
from mootcourt.court.timestamps import parse_roots
from mootcourt.crypto.signing import parse_public
from mootcourt.data.images import LabelledImages
from mootcourt.engine.scoring import real_logits, share
from mootcourt.engine.settings import Engine
from mootcourt.errors import InputError, first_line, reading
from mootcourt.models.alignment import fit
from mootcourt.models.conventions import in_order_of, labels_of
from mootcourt.models.opening import Model, open_model
from mootcourt.models.sources.opened import Opened
from mootcourt.store.files import write_new
from mootcourt.studies.court import ClaimSummary, Verification

ROLES = ("accuser", "suspect")
_MANIFEST, _TRANSCRIPT = "private/manifest.json", "private/transcript.npz"
_TRUSTED = {"tsa_roots": "private/tsa-roots.pem", "registry_key": "private/registry.pub"}
_SUSPECT = {"ONNX": "private/suspect.onnx", "LiteRT": "private/suspect.tflite"}
_PUBLIC = ("result.json", "report.html")
_ASKED_AGAIN, _LEAST_AGREEMENT = 1000, 0.85  # Near a boundary, int8 kernels differ between processors.
_TOLERANCE = 0.02


def trust_in(tsa_root: Location | None, registry_key: Location | None) -> Trust:
    def checked(location: Location | None, parse: Callable[[bytes], Any]) -> bytes | None:
        if location is None:
            return None
        with reading(location):
            parse(pem := read_pem(location))
        return pem

    return Trust(checked(tsa_root, parse_roots), checked(registry_key, parse_public))


def write(
    folder: Path, filed: Mapping[str, Files], trust: Trust, transcript: hearing.Transcript, suspect: Opened
) -> None:
    files = {f"private/{role}/{name}": content for role, own in filed.items() for name, content in own.items()}
    files |= {name: pem for field, name in _TRUSTED.items() if (pem := getattr(trust, field))}
    if transcript:
        arrays: dict[str, Any] = {name: each.numpy() for name, each in transcript.items()}
        np.savez(content := io.BytesIO(), **arrays)
        files[_TRANSCRIPT] = content.getvalue()
        if suspect.form in _SUSPECT:
            files[_SUSPECT[suspect.form]] = vars(suspect.runtime)["content"]
    digests = {name: sha256(each) for name, each in files.items()}
    digests |= {name: sha256((folder / name).read_bytes()) for name in _PUBLIC}
    (folder / "private").mkdir(0o700)
    for name, each in {**files, _MANIFEST: rfc8785.dumps(digests)}.items():
        write_new(folder / name, each, private=True)


def verify(folder: Location, *, tsa_root: Location | None = None, registry_key: Location | None = None) -> Verification:
    """Replay a verdict offline, from the folder that `judge` wrote. The result's `problems` name whatever was altered.

    The authorities that the judge trusted are in the folder. Give your own to check the claims against those instead.
    """
    folder, own = Path(folder).expanduser(), trust_in(tsa_root, registry_key)
    if not any((folder / name).is_file() for name in (*_PUBLIC, _MANIFEST)):
        raise InputError(f"{folder} is not a folder that `judge` wrote")
    outcome, asked_again = "unknown", False
    try:
        if not (problems := list(_altered_files(folder))):
            recorded = json.loads((folder / "result.json").read_bytes())
            outcome = recorded["outcome"]
            asked_again = any((folder / name).is_file() for name in _SUSPECT.values())
            problems = list(_differences(folder, recorded, own))
    except Exception as error:  # The folder is a stranger's, and can be wrong in any way.
        problems = [f"the record cannot be replayed: {type(error).__name__}: {first_line(error)[:200]}"]
    return Verification(outcome=str(outcome), problems=problems, suspect_asked_again=asked_again)


def _altered_files(folder: Path) -> Iterator[str]:
    try:
        content = (folder / _MANIFEST).read_bytes()
        digests = dict(json.loads(content))
        if rfc8785.dumps(digests) != content or not digests.keys() >= {*_PUBLIC}:
            raise ValueError
    except (OSError, ValueError, TypeError):
        yield f"{_MANIFEST} is missing or was altered"
        return
    # Only files that lie in the folder are read, whatever the manifest names.
    present = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    for name, digest in digests.items():
        if name not in present:
            yield f"{name} is missing"
        elif sha256(present[name].read_bytes()) != digest:
            yield f"{name} was altered, or its entry in {_MANIFEST} was"


def _differences(folder: Path, recorded: dict[str, Any], own: Trust) -> Iterator[str]:
    kept = {
        field: (folder / name).read_bytes() if (folder / name).is_file() else None for field, name in _TRUSTED.items()
    }
    filed = {role: read_files(place) for role in ROLES if (place := folder / "private" / role).is_dir()}
    try:
        if own != Trust() and recorded["outcome"] != "invalid":
            for files in filed.values():
                open_evidence(files, own)
        parties = [hearing.admit(role, files, Trust(**kept)) for role, files in filed.items()]
        if (folder / _TRANSCRIPT).is_file():
            with np.load(folder / _TRANSCRIPT, allow_pickle=False) as arrays:
                transcript = {name: torch.from_numpy(each) for name, each in arrays.items()}
        elif recorded["outcome"] == "invalid":  # Its model opened, and must then have failed to run.
            for party in parties:
                party.reference(torch.zeros(1, *party.evidence.pledge.shape))
            yield "the verdict says invalid, but the claims hold"
            return
    except InvalidClaimError as error:
        if recorded["outcome"] != "invalid":
            yield str(error)
        return

    (suspect,), match, since = recorded["given"], recorded["fingerprint"], recorded["settings"]["suspect_since"]
    case = hearing.case_of(
        transcript,
        parties,
        None,
        suspect_digest=suspect["digest"],
        suspect_near_chance=recorded["suspect_near_chance"],
        suspect_since=since and datetime.fromisoformat(since),
        obstacle=match["reason"] if match and match["score"] is None else None,
    )
    replayed = asdict(rule(case))
    replayed |= dict(
        zip(("accuser", "defence"), [*(asdict(ClaimSummary.of(each.evidence)) for each in parties), None], strict=False)
    )
    for key, value in replayed.items():
        if not _alike(value, recorded[key], key):
            yield f"result.json's {key} is not what the record gives"
    if (name := _SUSPECT.get(suspect["form"])) and not _answers_alike(folder / name, suspect, transcript):
        yield f"{name} is not the suspect, or does not give the answers in {_TRANSCRIPT}"


def _alike(replayed: Any, recorded: Any, key: str) -> bool:
    if key == "reason":  # It only words the rest.
        return True
    if isinstance(replayed, dict) and isinstance(recorded, dict):
        return all(name in replayed and _alike(replayed[name], each, name) for name, each in recorded.items())
    if isinstance(replayed, list) and isinstance(recorded, list):
        return len(replayed) == len(recorded) and all(
            _alike(*pair, key) for pair in zip(replayed, recorded, strict=True)
        )
    if isinstance(replayed, float) and isinstance(recorded, float):  # Sums round otherwise on another processor.
        if key == "error_bound":
            return bool(np.isclose(np.log(replayed), np.log(recorded), 2 * _TOLERANCE, 1))
        return bool(
            np.isclose(replayed, recorded, _TOLERANCE, 0.25 if key == "score" and abs(recorded) > 1 else _TOLERANCE)
        )
    return bool(replayed == recorded)


def _answers_alike(path: Path, facts: dict[str, Any], transcript: hearing.Transcript) -> bool:
    opened = open_model(Model(path, **{key: facts[key] for key in ("range", "mean", "std", "channel_order", "layout")}))
    rows = torch.randperm(len(transcript["images"]))[:_ASKED_AGAIN]
    recorded, classes = labels_of(transcript["answers"][rows]), tuple(map(str, range(facts["classes"])))
    asked = LabelledImages(transcript["images"][rows], recorded, classes)
    answers = real_logits(fit([opened], asked[:16], torch.arange(0)).models[0].model, asked.images, Engine())
    agreement = share(labels_of(answers[:, in_order_of(answers, recorded)]) == recorded)
    return opened.digest == facts["digest"] and agreement >= _LEAST_AGREEMENT
