"""Playing a case, honestly or not."""

import modeldeed
from modeldeed import stored
from modeldeed.docket import working_on
from modeldeed.dispute import Dispute
from modeldeed_protocol.cases import Party, Reveal
from modeldeed_protocol.encoding import digest, encode


def frozen(court, suspect, name="mark", home=None):
    case = modeldeed.dispute.open(name, suspect, arbiter=court.key, home=home).case
    modeldeed.arbiter.hear(case, home=court.arbiter)
    return case


def decided(court, case, home=None):
    """The verdict, once the claimant has revealed all that the arbiter asks for. The file is verdict.case."""
    while modeldeed.arbiter.hear(case, home=court.arbiter).to_move == "claimant":
        modeldeed.dispute.reveal(case, home=home)
    return modeldeed.arbiter.decide(case, output="verdict.case", home=court.arbiter).verdict


def reveal_by_hand(case, opening, last=True, signed_for=None):
    content = opening if isinstance(opening, bytes) else encode(opening)
    with working_on(None, case, Party.CLAIMANT) as live:
        key = stored.read(live.folder / "dispute.json", Dispute).arbiter_encryption_key
        live.take(Reveal, to=key, enclose=[content], opening=digest(signed_for or content), last=last)
