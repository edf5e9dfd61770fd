"""X.509: whether a certificate authority that the reader trusts has put a name to a key."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.x509.verification import Criticality, ExtensionPolicy, PolicyBuilder, Store, VerificationError

from modeldeed_protocol.encoding import Key
from modeldeed_protocol.errors import Invalid

_UNREADABLE = (ValueError, UnsupportedAlgorithm, x509.InvalidVersion, x509.DuplicateExtension)


@dataclass(frozen=True)
class Endorsement:
    subject: str
    authority: str


def read_certificates(pem: str) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem.encode())
    except _UNREADABLE as error:
        raise Invalid("that is not a PEM certificate", "it begins with -----BEGIN CERTIFICATE-----") from error


def certifies(certificate: x509.Certificate, key: Key) -> bool:
    return certificate.public_key() == Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))


def endorsement_of(key: Key, chain: str, authorities: Sequence[str], time: int) -> Endorsement | None:
    """The name in a chain that was valid for this key at that time. It covers every serial that the key holds."""
    with suppress(Invalid, OverflowError, *_UNREADABLE):
        (leaf, *intermediates), moment = read_certificates(chain), datetime.fromtimestamp(time, UTC)
        roots = [root for pem in authorities for root in read_certificates(pem)]
        if certifies(leaf, key) and (root := _root_above(leaf, intermediates, roots, moment)):
            return Endorsement(leaf.subject.rfc4514_string(), root.subject.rfc4514_string())
    return None


def _root_above(
    leaf: x509.Certificate, intermediates: list[x509.Certificate], roots: list[x509.Certificate], moment: datetime
) -> x509.Certificate | None:
    for root in roots:
        # The path builder knows only the web's algorithms, which leave out authorities with Ed25519 keys.
        if isinstance(root.public_key(), Ed25519PublicKey):
            with suppress(ValueError, TypeError, InvalidSignature):
                leaf.verify_directly_issued_by(root)
                if all(one.not_valid_before_utc <= moment <= one.not_valid_after_utc for one in (leaf, root)):
                    return root
        else:
            issuers = ExtensionPolicy.permit_all().require_present(x509.BasicConstraints, Criticality.AGNOSTIC, None)
            policy = PolicyBuilder().store(Store([root])).time(moment)
            policy = policy.extension_policies(ca_policy=issuers, ee_policy=ExtensionPolicy.permit_all())
            with suppress(VerificationError):
                policy.build_client_verifier().verify(leaf, intermediates)
                return root
    return None
