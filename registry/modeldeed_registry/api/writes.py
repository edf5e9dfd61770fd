"""What takes a signature: every write, and a party's reading of their own cases."""

from collections.abc import Collection

from modeldeed_protocol.encoding import Key
from modeldeed_protocol.errors import ModeldeedError
from modeldeed_protocol.receipts import Receipt
from modeldeed_protocol.signing import Signed
from modeldeed_protocol.wire import (
    MAX_BATCH_BYTES,
    MAX_BATCH_MESSAGES,
    MAX_MESSAGE_BYTES,
    MAX_POSTING_BYTES,
    Batch,
    BatchResult,
    BatchResults,
    Docket,
    Posting,
)
from modeldeed_registry import identities, relay
from modeldeed_registry.api.operations import BINARY, Api
from modeldeed_registry.api.problems import problem_of
from modeldeed_registry.errors import TooLarge
from modeldeed_registry.limits import effort
from modeldeed_registry.marks import Drawing, Sealing
from modeldeed_registry.notices import Publishing
from modeldeed_registry.replay import submission_of
from modeldeed_registry.sequencer import Outcome, Sequencer
from modeldeed_registry.submissions import Submission
from modeldeed_registry.verifiers import checked_ahead

SIGNATURE_SECONDS = 0.0001
"""What a sender is charged for each that another process checks."""


def add_writes(api: Api, sequencer: Sequencer, arbiters: Collection[Key]) -> None:
    @api.operation("/v1/statements")
    def statements(body: Signed, sender: str) -> Receipt:
        """Log a statement, and draw for it."""
        return sequencer.submit(Drawing(body), sender)

    @api.operation("/v1/seals")
    def seals(body: Signed, sender: str) -> Receipt:
        """Log the one seal of a mark that this registry drew."""
        return sequencer.submit(Sealing(body), sender)

    @api.operation("/v1/notices")
    def notices(body: Signed, sender: str) -> Receipt:
        """Log a handover, revocation, delegation, licence, timestamp or anchor."""
        return sequencer.submit(Publishing(body), sender)

    @api.operation("/v1/batch", limit=MAX_BATCH_BYTES)
    def batch(body: Batch, sender: str) -> BatchResults:
        """Log statements, seals and notices in order. Each gets its own receipt or problem."""
        if len(body.messages) > MAX_BATCH_MESSAGES:
            raise TooLarge(f"a batch is limited to {MAX_BATCH_MESSAGES} messages")
        effort.adjust(SIGNATURE_SECONDS * len(body.messages))
        opened = [_opened(signed) for signed in checked_ahead(body.messages)]
        outcomes = iter(sequencer.submit_all([one for one in opened if isinstance(one, Submission)], sender))
        return BatchResults(tuple(_result(next(outcomes) if isinstance(one, Submission) else one) for one in opened))

    @api.operation("/v1/identities")
    def enrol(body: Signed, sender: str) -> None:
        """Keep a signed name and encryption key. An arbiter needs one here before a case can name them."""
        identities.enrol(sequencer, body, sender)

    @api.operation("/v1/steps", limit=MAX_POSTING_BYTES)
    def steps(body: Posting, sender: str) -> Receipt:
        """Log a step of a case, and keep its ciphertexts for the parties."""
        return sequencer.submit(relay.Stepping(body, arbiters), sender)

    @api.operation("/v1/docket")
    def docket(body: Signed, sender: str) -> Docket:
        """The cases of the key that signed this query, with receipts."""
        with sequencer.log.reading() as view:
            return relay.docket(view, body)

    @api.operation("/v1/enclosure", BINARY)
    def enclosure(body: Signed, sender: str) -> bytes:
        """One ciphertext of a case of the key that signed this query."""
        with sequencer.log.reading() as view:
            return relay.enclosure(view, body)


def _opened(signed: Signed) -> Submission | ModeldeedError:
    if len(signed.message) > MAX_MESSAGE_BYTES:
        return TooLarge(f"a message is limited to {MAX_MESSAGE_BYTES} bytes")
    try:
        return submission_of(signed)
    except ModeldeedError as error:
        return error


def _result(outcome: Outcome) -> BatchResult:
    return BatchResult(outcome) if isinstance(outcome, Receipt) else BatchResult(problem=problem_of(outcome))
