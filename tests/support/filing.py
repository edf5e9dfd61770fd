"""Filing with a registry whatever anyone may sign, honest or not, without a home."""

import secrets

from nacl.signing import SigningKey

from modeldeed_protocol import notices, steps
from modeldeed_protocol.decisions import Attribution, Decision, Ground, Outcome
from modeldeed_protocol.encoding import decode, encode
from modeldeed_protocol.receipts import Receipt, Receipted
from modeldeed_protocol.registration import verify_draw
from modeldeed_protocol.signing import Identity, public_key, sign
from modeldeed_protocol.wire import Posting
from support import messages


def keys(count):
    return [SigningKey.generate() for _ in range(count)]


def salt():
    return secrets.token_hex(32)


class Clerk:
    def __init__(self, http):
        self.http, self.registry = http, http.get("/v1/about").json()["key"]

    def post(self, path, body):
        response = self.http.post(f"/v1/{path}", content=encode(body))
        assert response.is_success, response.text
        return decode(response.content, Receipt) if response.content else None

    def receipted(self, path, signed):
        return Receipted(signed, self.post(path, signed))

    def publish(self, notice, key):
        """Like those below, it returns the entry's number."""
        return self.post("notices", sign(notice, key)).index

    def hand_over(self, giver, taker, mark=None):
        offer = notices.Offer(salt(), public_key(taker), mark)
        return self.publish(notices.Handover(sign(offer, giver)), taker)

    def license(self, grantor, mark):
        return self.publish(notices.Licence(mark, salt()), grantor)

    def revoke(self, key):
        return self.publish(notices.Revocation(public_key(key)), key)

    def enrol(self, key, name):
        self.post("identities", sign(Identity(name, salt()), key))

    def mark(self, owner, sealed=True):
        """The mark, and an anchor for it if it is sealed."""
        statement = self.receipted("statements", messages.statement(self.registry, key=owner, owner=owner))
        mark = verify_draw(statement)
        return mark, notices.Anchor(statement, self.receipted("seals", messages.seal(mark, owner))) if sealed else None

    def open_case(self, claimant, arbiter, case=None):
        """A made-up respondent agrees to the arbiter, so the registry need not list it."""
        agreement = sign(steps.Agreement(public_key(arbiter), public_key(claimant)), *keys(1))
        filing = {"registry": self.registry, "arbiter": public_key(arbiter), "encryption_key": salt(), "claim": salt()}
        case = case or secrets.token_hex(16)
        return case, self.step(case, None, claimant, steps.Open, agreement=agreement, **filing)

    def step(self, case, previous, key, kind, **fields):
        signed = sign(kind(case=case, salt=salt(), previous=previous, **fields), key)
        self.post("steps", Posting(signed, ()))
        return signed.digest

    def verdict(
        self, claimant, arbiter, serial, attribution=Attribution.NONE, respondent=None, contest_before=None, opened=None
    ):
        """An upheld claim with no evidence behind it. Returns the case's ID."""
        (case, head), (invited,) = opened or self.open_case(claimant, arbiter), keys(1)
        decision = Decision(
            Outcome.UPHELD, Ground.EVIDENCE, attribution, public_key(claimant), respondent, serial, 64, 70, 40, 38
        )
        moves = [
            (arbiter, steps.Freeze, {"plan": salt(), "threshold": 64, "period": 60}),
            (claimant, steps.Reveal, {"opening": salt(), "last": True}),
            (arbiter, steps.Serve, {"invitation": public_key(invited), "encryption_key": salt()}),
            (invited, steps.Answer, {"plea": salt()}),
            (arbiter, steps.Verdict, {"decision": decision, "record": salt()}),
        ]
        if contest_before:
            moves.append((invited, steps.Contest, {"arbiter": public_key(contest_before)}))
        for key, kind, fields in moves:
            head = self.step(case, head, key, kind, **fields)
        return case
