"""The signed steps of a case."""

from typing import Annotated, TypeAlias, cast

from msgspec import Meta

from modeldeed_protocol.decisions import Decision, Threshold
from modeldeed_protocol.encoding import Digest, Id, Key, Message, Salt, Text
from modeldeed_protocol.signing import Signed

MAX_PERIOD_SECONDS = 366 * 86_400


class Agreement(Message, frozen=True, tag="modeldeed/agreement/v1"):
    """A respondent's consent to an arbiter whom the registry need not list."""

    arbiter: Key
    claimant: Key


class Step(Message, frozen=True, kw_only=True):
    case: Id
    salt: Salt
    previous: Digest | None
    """The step before, so that no step can be replayed, reordered or moved to another case."""
    enclosures: Annotated[tuple[Digest, ...], Meta(max_length=2)] = ()
    """Digests of the ciphertexts that the registry relays with this step."""


class Open(Step, frozen=True, kw_only=True, tag="modeldeed/case/open/v1"):
    registry: Text
    arbiter: Key
    encryption_key: Key
    claim: Digest
    agreement: Signed | None = None
    rehears: Id | None = None
    first_claim: Digest | None = None
    """The claim of the case that this one rehears. The new claim may add an admission to it, and nothing else."""


class Freeze(Step, frozen=True, kw_only=True, tag="modeldeed/case/freeze/v1"):
    plan: Digest
    threshold: Threshold
    period: Annotated[int, Meta(ge=1, le=MAX_PERIOD_SECONDS)]
    """How many seconds a party has for each move, from the time that the log gives the step before."""


class Reveal(Step, frozen=True, kw_only=True, tag="modeldeed/case/reveal/v1"):
    opening: Digest
    last: bool
    """Whether the party rests on what has been opened."""
    public: bool = False


class AskClaimant(Step, frozen=True, kw_only=True, tag="modeldeed/case/ask-claimant/v1"):
    """For more probes."""


class Serve(Step, frozen=True, kw_only=True, tag="modeldeed/case/serve/v1"):
    invitation: Key
    """A key made for this case and handed to the respondent, who signs their steps with it."""
    encryption_key: Key


class Answer(Step, frozen=True, kw_only=True, tag="modeldeed/case/answer/v1"):
    plea: Digest


class FreezeCounterClaim(Step, frozen=True, kw_only=True, tag="modeldeed/case/freeze-counter-claim/v1"):
    plan: Digest
    threshold: Threshold


class AskRespondent(Step, frozen=True, kw_only=True, tag="modeldeed/case/ask-respondent/v1"):
    """For more probes."""


class CallForSeals(Step, frozen=True, kw_only=True, tag="modeldeed/case/call-for-seals/v1"):
    """Both sides are to hand the arbiter their sealed models, outside the relay."""


class Examine(Step, frozen=True, kw_only=True, tag="modeldeed/case/examine/v1"):
    examination: Digest
    complete: bool
    """Whether both sealed models arrived. If not, the deadline must have passed."""


class Default(Step, frozen=True, kw_only=True, tag="modeldeed/case/default/v1"):
    """The case goes on without a party who let a deadline pass."""


class Verdict(Step, frozen=True, kw_only=True, tag="modeldeed/case/verdict/v1"):
    decision: Decision
    record: Digest


class Dismiss(Step, frozen=True, kw_only=True, tag="modeldeed/case/dismiss/v1"):
    reason: Text


class Withdraw(Step, frozen=True, kw_only=True, tag="modeldeed/case/withdraw/v1"):
    pass


class Contest(Step, frozen=True, kw_only=True, tag="modeldeed/case/contest/v1"):
    """A losing respondent's one request for a hearing by another arbiter."""

    arbiter: Key


AnyStep: TypeAlias = (
    Open
    | Freeze
    | Reveal
    | AskClaimant
    | Serve
    | Answer
    | FreezeCounterClaim
    | AskRespondent
    | CallForSeals
    | Examine
    | Default
    | Verdict
    | Dismiss
    | Withdraw
    | Contest
)
PUBLIC_STEPS = (Verdict, Contest)


def open_step(signed: Signed) -> AnyStep:
    return signed.open(cast(type[AnyStep], AnyStep))
