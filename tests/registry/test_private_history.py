"""A trusted registry that helps a party with a history that it shows to nobody else."""

from contextlib import closing

import pytest

import modeldeed
from modeldeed import arbiter, dispute
from modeldeed.connection import RegistryMisbehaved
from modeldeed_registry.app import create_app
from modeldeed_registry.copying import back_up
from modeldeed_registry.log import Log
from support.hosting import listening
from support.logs import grow


@pytest.mark.parametrize("helped", ["claimant", "respondent"])
def test_evidence_from_a_private_history_stops_the_hearing_with_a_proof(folder, tmp_path, make_mark, helped):
    key, shown = modeldeed.Home(tmp_path / "arbiter").init(), []
    with closing(Log(folder)) as public:
        back_up(folder, None, tmp_path / "private")
        grow(public, 3)
        with closing(Log(tmp_path / "private")) as private, listening(lambda *asked: shown[-1](*asked)) as url:
            homes = {
                name: modeldeed.Home(tmp_path / name, registry=url) for name in ("arbiter", "claimant", "respondent")
            }

            def act(name, action):
                shown.append(create_app(private if name == helped else public, [key]))
                result = action(homes[name])
                shown.append(create_app(public, [key]))
                for seen in homes[name].path.glob("logs/log-*"):
                    seen.unlink()
                return result

            for home in homes.values():
                home.trust("registry", str(public.key))
            act("arbiter", lambda home: arbiter.cases(home=home))
            _, path = act("claimant", lambda home: make_mark(home=home))
            act("respondent", lambda home: modeldeed.timestamp(path, output="early.stamp", home=home))
            case = dispute.open("mark", path, arbiter=key, respondent="Them", home=homes["claimant"]).case
            if helped == "respondent":
                arbiter.hear(case, home=homes["arbiter"])
                dispute.reveal(case, home=homes["claimant"])
                invitation = arbiter.hear(case, home=homes["arbiter"]).file
                dispute.answer(invitation, timestamp="early.stamp", home=homes["respondent"])
            with pytest.raises(RegistryMisbehaved, match="forked") as raised:
                arbiter.hear(case, home=homes["arbiter"])
    assert modeldeed.audit_fork(raised.value.proof).holds
