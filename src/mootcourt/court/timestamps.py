"""RFC 3161 stamps on commitments."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from cryptography import x509
from cryptography.x509.verification import Store
from tsp_client import SigningSettings, TSPClientError, TSPSigner, TSPVerifier

from mootcourt.errors import InputError


@dataclass(frozen=True)
class Moment:
    time: datetime
    accuracy: timedelta | None  # None where the clock's owner states none, which is not zero
    vouched_by: str

    def is_before(self, other: "Moment") -> bool:
        """Beyond what both clocks could be wrong by."""
        if self.accuracy is None or other.accuracy is None:
            return False
        return other.time - self.time > self.accuracy + other.accuracy


class _AnyAuthority(TSPVerifier):
    """Checks all but who signed. Which authorities count is for the judge to say."""

    def _verify_certificate_chain(self, signing_cert: x509.Certificate, *_: Any, **__: Any) -> tuple[x509.Certificate]:
        return (signing_cert,)


def parse_roots(pem: bytes) -> Store:
    return Store(x509.load_pem_x509_certificates(pem))


def request_stamp(commitment: str, address: str) -> bytes:
    try:
        settings = SigningSettings(tsp_server=address, verifier=_AnyAuthority())
        return TSPSigner().sign(bytes.fromhex(commitment), signing_settings=settings)
    except TSPClientError as error:
        raise InputError(f"the timestamp authority gave no stamp: {error}") from None


def check_stamp(token: bytes, commitment: str, roots: bytes | None) -> Moment | None:
    """The stamp's time if `roots` vouch for it. Without roots it must still be whole, and dates nothing."""
    verifier = TSPVerifier(ca_store=parse_roots(roots)) if roots else _AnyAuthority()
    found = verifier.verify(token, message=bytes.fromhex(commitment), verification_time="gen_time")
    if not roots:
        return None
    accuracy = None
    if stated := found.tst_info.accuracy:
        accuracy = timedelta(0, stated.seconds or 0, stated.micros or 0, stated.millis or 0)
        accuracy += timedelta(seconds=not found.gen_time.microsecond)  # It may have been cut to whole seconds.
    return Moment(found.gen_time, accuracy, found.signing_certificate.subject.rfc4514_string())
