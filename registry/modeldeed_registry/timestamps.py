"""RFC 3161 timestamps of a checkpoint's text, which covers every entry and outlasts added cosignatures."""

from collections.abc import Sequence
from dataclasses import dataclass

from cryptography import x509
from rfc3161_client import TimestampRequestBuilder, VerifierBuilder, decode_timestamp_response

from modeldeed_protocol.errors import Invalid
from modeldeed_protocol.notes import Note
from modeldeed_registry.outside import ask


@dataclass(frozen=True)
class Authority:
    url: str
    roots: str
    """Certificates, as PEM."""

    def timestamp(self, checkpoint: str) -> bytes:
        query = TimestampRequestBuilder().data(_text(checkpoint)).cert_request(cert_request=True).build()
        status, reply = ask(self.url, query.as_bytes(), "application/timestamp-query")
        if status != 200:
            raise Invalid(f"it answered with HTTP status {status}")
        verify_timestamp(reply, checkpoint, [self.roots], nonce=query.nonce)
        return reply


def verify_timestamp(reply: bytes, checkpoint: str, roots: Sequence[str], nonce: int | None = None) -> int:
    """The time by which the checkpoint existed, on the word of an authority under one of these roots."""
    certificates = [one for pem in roots for one in x509.load_pem_x509_certificates(pem.encode())]
    try:
        response = decode_timestamp_response(reply)
        VerifierBuilder(roots=certificates, nonce=nonce).build().verify_message(response, _text(checkpoint))
        return int(response.tst_info.gen_time.timestamp())
    except Exception as error:
        # A certificate in the reply can raise any of cryptography's errors, which share no base.
        raise Invalid(f"the timestamp does not verify ({str(error)[:120]})") from error


def _text(checkpoint: str) -> bytes:
    return Note.parse(checkpoint).text.encode()
