"""Honest and dishonest parties, in any order: every case ends, at most once, and its audit agrees."""

import threading
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from msgspec.structs import replace
from werkzeug.serving import make_server

import modeldeed
from modeldeed import arbiter, dispute, stored
from modeldeed.docket import arbiters_encryption_key, working_on
from modeldeed.keys import Keys
from modeldeed_protocol import cases, steps
from modeldeed_protocol.cases import UNDER_WAY, Party, Stage
from modeldeed_protocol.encoding import digest, encode
from modeldeed_protocol.errors import ModeldeedError, NotFound, Refused
from modeldeed_protocol.wire import Posting
from modeldeed_registry.app import create_app
from modeldeed_registry.log import Log
from support.models import lookup_model, random_probes

PERIOD, ENDINGS = 1000, (steps.Verdict, steps.Dismiss, steps.Withdraw)


@pytest.fixture
def world(tmp_path):
    """A registry whose clock the test moves, an owner, and a rival whose sealed model was stolen from them."""
    world = SimpleNamespace(time=1_800_000_000, outcomes=set())
    world.key = modeldeed.Home("arbiter").init()
    log = Log(tmp_path / "registry", clock=lambda: world.time)
    server = make_server("127.0.0.1", 0, create_app(log, [world.key]), threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    world.url = f"http://127.0.0.1:{server.port}"
    world.homes = {party: modeldeed.Home(party, registry=world.url) for party in Party}
    for home in world.homes.values():
        home.trust("registry", str(log.key))
    arbiter.cases(home=world.homes[Party.ARBITER])
    ours, theirs = (
        modeldeed.commit(random_probes(200, seed), 10, "mark", home=world.homes[side])
        for seed, side in enumerate((Party.CLAIMANT, Party.RESPONDENT))
    )
    for name, deeds in {"ours": [ours], "theirs": [theirs], "both": [ours, theirs]}.items():
        lookup_model(
            Path(f"{name}.onnx"),
            *(np.concatenate([getattr(one, part) for one in deeds]) for part in ("probes", "labels")),
        )
    modeldeed.seal("mark", "ours.onnx", home=world.homes[Party.CLAIMANT])
    modeldeed.seal("mark", "both.onnx", home=world.homes[Party.RESPONDENT])
    yield world
    server.shutdown()


class AnyCase(RuleBasedStateMachine):
    def __init__(self, world):
        super().__init__()
        self.world, self.homes, self.id = world, world.homes, None

    @initialize(
        suspect=st.sampled_from(["both", "ours", "both", "theirs"]),
        respondent=st.sampled_from(["Rival", None, "Rival"]),
        answer=st.sampled_from([{"accept": True, "counter_claim": "mark"}, {"deny": True}, {"counter_claim": "mark"}]),
        headway=st.sampled_from([20, 9, 7, 5, 3, 11, 1, 0]),
    )
    def open(self, suspect, respondent, answer, headway):
        self.suspect, self.answer, self.moves = f"{suspect}.onnx", answer, ()
        claimant = self.homes[Party.CLAIMANT]
        self.id = dispute.open("mark", self.suspect, arbiter=self.world.key, respondent=respondent, home=claimant).case
        for _ in range(headway):
            if self.case().stage in UNDER_WAY:
                self.whoever_must_moves_honestly()

    def live(self, party=Party.ARBITER):
        return working_on(self.homes[party], self.id, party)

    def case(self):
        with self.live() as live:
            return live.case

    @rule()
    def whoever_must_moves_honestly(self):
        stage, judge = self.case().stage, self.homes[Party.ARBITER]
        if stage is Stage.SERVED:
            dispute.answer(self.id, home=self.homes[Party.RESPONDENT], **self.answer)
        elif stage in cases.AWAITED:
            dispute.reveal(self.id, home=self.homes[cases.AWAITED[stage]])
        elif stage is Stage.SEALS_CALLED:
            files = [
                dispute.exhibit(self.id, share=True, home=self.homes[side]).file
                for side in (Party.CLAIMANT, Party.RESPONDENT)
            ]
            arbiter.hear(self.id, exhibits=files, home=judge)
        else:
            self.the_arbiter_goes_on()

    @rule()
    def the_arbiter_goes_on(self):
        status = arbiter.hear(self.id, period=PERIOD, go_on=True, home=self.homes[Party.ARBITER])
        if status.file:
            dispute.status(status.file, home=self.homes[Party.RESPONDENT])
        if "decide" in (status.next_command or ""):
            arbiter.decide(self.id, home=self.homes[Party.ARBITER])

    @rule()
    def a_deadline_passes(self):
        self.world.time += PERIOD

    @rule(side=st.sampled_from([Party.CLAIMANT, Party.RESPONDENT]), content=st.binary(max_size=4), last=st.booleans())
    def a_side_sends_rubbish(self, side, content, last):
        with suppress(NotFound, Refused), self.live(side) as live:
            enclose = [(content, arbiters_encryption_key(live.registry, self.world.key))]
            if live.case.stage is Stage.SERVED:
                live.take(steps.Answer, enclose, plea=digest(content))
            else:
                live.take(steps.Reveal, enclose, opening=digest(content), last=last)

    @rule(
        side=st.sampled_from([Party.CLAIMANT, Party.RESPONDENT]),
        kind=st.sampled_from([steps.Default, steps.CallForSeals]),
    )
    def a_side_takes_the_arbiters_step(self, side, kind):
        with pytest.raises(ModeldeedError), self.live(side) as live:
            live.take(kind)

    @rule(back=st.integers(0, 20), resigned=st.booleans())
    def someone_replays_a_step(self, back, resigned):
        with self.live() as live:
            number = back % len(live.logged)
            step, signed = live.case.moves[number].step, live.logged[number].signed
        if resigned:
            signed = Keys.generate().sign(replace(step, previous=live.case.head, salt=stored.new_salt(), enclosures=()))
        httpx.post(f"{self.world.url}/v1/steps", content=encode(Posting(signed, ())), verify=False)
        assert self.case().moves == live.case.moves

    @rule(really=st.integers(0, 5))
    def the_claimant_withdraws(self, really):
        if really == 5:
            with suppress(Refused):
                dispute.withdraw(self.id, home=self.homes[Party.CLAIMANT])

    @invariant()
    def history_only_grows_and_ends_at_most_once(self):
        moves = self.case().moves
        assert moves[: len(self.moves)] == self.moves
        assert not any(isinstance(move.step, ENDINGS) for move in moves[:-1])
        self.moves = moves

    def teardown(self):
        """The arbiter and the clock alone end any case, whatever the sides have done."""
        if self.id is None:
            return
        for _ in range(8):
            self.a_deadline_passes()
            self.the_arbiter_goes_on()
            if (case := self.case()).stage not in UNDER_WAY:
                break
        assert sum(isinstance(move.step, ENDINGS) for move in case.moves) == 1
        if verdict := case.first(steps.Verdict):
            audit = modeldeed.audit_case(f"{self.id[:12]}.case", suspect=self.suspect, home=self.homes[Party.CLAIMANT])
            decision = verdict.decision
            assert audit.follows and audit.verdict == decision
            assert self.suspect != "theirs.onnx" or decision.outcome == "not shown"
            assert decision.attribution == "unattributed" or "accept" in self.answer
            self.world.outcomes.add(decision.ground)


def test_every_case_ends_at_most_once_and_its_audit_agrees(world):
    limits = settings(max_examples=30, stateful_step_count=6, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(lambda: AnyCase(world), settings=limits)
    assert {"evidence", "too little evidence", "claimant prevails"} <= world.outcomes
