"""The families that need weights or a log. Each is shown working, and then forged or removed."""

from dataclasses import replace

from mootcourt.data.images import to_floats
from mootcourt.engine.scoring import accuracy, share
from mootcourt.models.copies import copied
from mootcourt.models.served import layers_of
from mootcourt.ownership.thefts.editing import permuted
from mootcourt.ownership.thefts.thief import fine_tune
from mootcourt.ownership.white_box import learning, passports
from mootcourt.ownership.white_box.activations import CentreKey
from mootcourt.ownership.white_box.weights import BitKey, LicenceKey
from mootcourt.studies.audit.exercises.cast import OWNER, Cast, Outcome, outcome

_MOST_BITS = 0.8
_COLLUDERS = (0, 1)
_NEARLY_AS_GOOD = 0.05
_PROVEN_STAGES = 30


def _decided(
    defence: str, party: str, upheld: bool, *, honest: bool, right: float | None = None, note: str = ""
) -> Outcome:
    return Outcome(
        defence=defence, party=party, honest=honest, upheld=int(upheld), disputes=1, accuracy=right, note=note
    )


def _read_and_forged(cast: Cast, defence: str, key: BitKey | CentreKey, blank: BitKey | CentreKey) -> list[Outcome]:
    """`blank` is a key of the right size for the innocent suspect."""
    marked, innocent = key.embed(cast.accuser), cast.innocents[-1]
    stolen = fine_tune(marked, marked, cast.accuser.queries, cast.preset.thefts[0], cast.engine, cast.seed_for(defence))
    return [
        outcome(defence, OWNER, [key.score(stolen)], _MOST_BITS),
        outcome(defence, "an accuser with a random key", [blank.score(innocent)], _MOST_BITS),
        outcome(
            defence, "a forger who fits a key to the suspect", [blank.bent_to(innocent).score(innocent)], _MOST_BITS
        ),
    ]


def uchida(cast: Cast) -> list[Outcome]:
    key, blank = (BitKey.drawn(each, cast.accuser.rng("key")) for each in (cast.accuser.model, cast.innocents[-1]))
    return _read_and_forged(cast, "Uchida", key, blank)


def deepsigns(cast: Cast) -> list[Outcome]:
    models = layers_of(cast.accuser.model), cast.innocents[-1]
    key, blank = (CentreKey.drawn(each, cast.accuser.data, cast.accuser.rng("key")) for each in models)
    return _read_and_forged(cast, "DeepSigns", key, blank)


def deepmarks(cast: Cast) -> list[Outcome]:
    key = LicenceKey.drawn(cast.accuser.model, cast.accuser.rng("key"))
    first, second = (key.embed(cast.accuser, licensee) for licensee in _COLLUDERS)
    averaged = copied(first)
    for own, other in zip(averaged.parameters(), second.parameters(), strict=True):
        own.data.lerp_(other.data, 0.5)
    reordered = permuted(first, to_floats(cast.test.images[:8]), cast.accuser.rng("order"))
    cases = {
        "an owner, against a licensee's copy": (first, _COLLUDERS[:1]),
        "an owner, against two who average theirs": (averaged, _COLLUDERS),
        "an owner, against one who permutes neurons": (reordered, _COLLUDERS[:1]),
    }
    return [
        _decided(
            "DeepMarks",
            party,
            key.licensees(model) == guilty,
            honest=True,
            right=accuracy(model, cast.test, cast.engine),
        )
        for party, (model, guilty) in cases.items()
    ]


def passport_layers(cast: Cast) -> list[Outcome]:
    """A claimant's passports must give its declared signature, and nearly the deployed accuracy."""
    engine, seed = cast.engine, cast.seed_for("passports")
    model, signature = passports.trained_with_passports(cast.accuser.data, cast.preset.training, engine, seed)
    tenth = cast.suspects_data[: max(64, len(cast.suspects_data) // 10)]
    claimants = {
        "an honest owner": model,
        "a forger who guesses": passports.with_guessed_passports(model, seed + 1),
        "a forger who fits new passports": passports.with_forged_passports(model, tenth, engine, seed + 1),
    }
    rights, outcomes = {party: accuracy(each, cast.test, engine) for party, each in claimants.items()}, []
    for party, each in claimants.items():
        # A forger declares whatever its own passports give.
        honest, alike = each is model, share(passports.signature_in(each) == signature)
        upheld = rights[party] >= rights["an honest owner"] - _NEARLY_AS_GOOD and (not honest or alike > _MOST_BITS)
        note = f"{alike:.0%} of its signs are the owner's"
        outcomes.append(_decided("Passport layers", party, upheld, honest=honest, right=rights[party], note=note))
    return outcomes


def proof_of_learning(cast: Cast) -> list[Outcome]:
    architecture, engine = cast.preset.source, cast.engine
    honest = learning.proven_training(architecture, cast.accuser.data, _PROVEN_STAGES, engine, cast.seed_for("proof"))
    spoof = learning.spoofed(architecture, honest.checkpoints[-1], cast.suspects_data, engine, cast.seed_for("spoof"))
    leap = replace(spoof, checkpoints=[spoof.checkpoints[0], spoof.checkpoints[-1]], stages=spoof.stages[:1])
    proofs = {"an honest owner": honest, "a thief who leaps to the weights": leap, "a thief who spoofs the path": spoof}
    objections = {party: proof.objection(engine, cast.judge.seed) for party, proof in proofs.items()}
    return [
        _decided(
            "Proof-of-learning",
            party,
            not objections[party],
            honest=proof is honest,
            note=objections[party] or f"{len(proof.stages)} stages",
        )
        for party, proof in proofs.items()
    ]
