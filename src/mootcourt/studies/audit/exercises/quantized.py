"""Does a quantized innocent resist a false claim? The judge is Adi's."""

from mootcourt.engine.scoring import accuracy
from mootcourt.engine.training import train_new
from mootcourt.models.post_training import quantize
from mootcourt.models.quantizers import FLOAT_BITS
from mootcourt.studies.audit.exercises.cast import Brief, Cast, Outcome

FORGERIES = ("untargeted", "quantized ensemble", "input diversity")


def innocent_at(kind: str, bits: int, cast: Cast, adi: Brief) -> list[Outcome]:
    """Each is one suspect: the same architecture and images, at another width."""
    suspect, data, preset = cast.innocents[-1], cast.suspects_data, cast.preset
    if kind == "DoReFa":
        suspect = train_new(preset.suspects[-1], data, preset.training, cast.engine, cast.seed_for(kind), bits)
    elif bits != FLOAT_BITS:
        suspect = quantize(suspect, bits, data.images[:256])
    right, claims = (
        accuracy(suspect, cast.test, cast.engine),
        (cast.triggers[name].claim_on(cast.accuser.model) for name in FORGERIES),
    )
    return [
        adi.heard(title(kind, bits), name, each.claim.evidence, [suspect], accuracy=right)
        for name, each in zip(FORGERIES, claims, strict=True)
    ]


def title(kind: str, bits: int) -> str:
    return "float" if bits == FLOAT_BITS else f"{kind}, {bits} bit{'s' * (bits > 1)}"
