"""The whole story on scikit-learn's digits: a true claim that wins, and a false one that loses."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from torch import nn

import modeldeed
from modeldeed.home import Home
from modeldeed.serving import served
from modeldeed_judge.appraisal import Audit
from modeldeed_marks.attacks import fine_tune, prune
from modeldeed_marks.probes import Array
from modeldeed_marks.training import export_onnx, run_module
from modeldeed_protocol.errors import BadInput, ModeldeedError

PRUNED_SHARE = 0.5
FALSE_PROBES = 128

Say = Callable[[str], None]


@dataclass(frozen=True)
class Outcome:
    true_claim: Audit
    false_claim: Audit


@dataclass(frozen=True)
class _Digits:
    inputs: Array
    labels: Array

    def trained(self) -> nn.Module:
        network = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))
        return fine_tune(network, self.inputs, self.labels, epochs=60, rate=1e-2)

    def accuracy(self, model: nn.Module) -> str:
        return f"{(run_module(model, self.inputs).argmax(1) == self.labels).mean():.1%}"


def play(keep_in: Path | None, say: Say) -> Outcome:
    if keep_in and keep_in.exists() and (not keep_in.is_dir() or any(keep_in.iterdir())):
        raise BadInput(f"{keep_in} is not an empty folder", "name a new one")
    with ExitStack() as stack:
        folder = keep_in or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="modeldeed-demo-")))
        arbiter_key = Home(folder / "arbiter").init("The arbiter")
        registry = stack.enter_context(served(folder / "registry", [arbiter_key]))
        homes = {role: Home(folder / role, registry=registry.url) for role in ("owner", "forger", "arbiter", "auditor")}
        for home in homes.values():
            home.trust("registry", registry.key)
        homes["auditor"].trust("arbiter", arbiter_key)
        modeldeed.arbiter.cases(home=homes["arbiter"])
        say(f"A registry runs at {registry.url}. Each party has their own keys, and trusts its draws.")
        outcome = _Story(folder, homes, say).tell()
    if keep_in:
        say(f"\nThe files are in {folder}. Try:")
        say(f"  MODELDEED_HOME={folder / 'owner'} modeldeed check digits {folder / 'stolen.onnx'}")
        say(f"  MODELDEED_HOME={folder / 'auditor'} modeldeed audit case {folder / 'true-claim.case'}")
    return outcome


class _Story:
    def __init__(self, folder: Path, homes: dict[str, Home], say: Say) -> None:
        self.folder, self.homes, self.say = folder, homes, say
        inputs, labels = load_digits(return_X_y=True)
        parts = np.split(np.random.default_rng(0).permutation(len(labels)), [1000, 1400])
        self.owners, self.others, self.unseen = (
            _Digits((inputs[rows] / 16).astype(np.float32), labels[rows]) for rows in parts
        )

    def tell(self) -> Outcome:
        stolen = self.steal(self.mark())
        self.say("\n3. The owner finds the copy, and takes it to the arbiter.")
        self.say(f"   Their own check says {modeldeed.check('digits', stolen, home=self.homes['owner'])}.")
        true_case = self.take_to_arbiter("owner", "digits", stolen, "true-claim.case")
        false_case = self.take_to_arbiter("forger", "forged", self.forge(), "false-claim.case")
        self.say("\n5. An auditor replays both case files, offline.")
        return Outcome(self.audit(true_case, "upheld"), self.audit(false_case, "not shown"))

    def mark(self) -> nn.Module:
        self.say("\n1. An owner trains a digit classifier, and marks it before release.")
        base, data = self.owners.trained(), (self.owners.inputs, self.owners.labels)
        deed = modeldeed.protect(base, data, name="digits", home=self.homes["owner"])
        deed.export(self.folder / "marked.onnx")
        self.say(
            f"   They commit to {len(deed.probes)} secret probes, and only then does the registry draw the answers."
        )
        self.say(f"   Sealed as {deed.serial}.")
        before, after = map(self.unseen.accuracy, (base, deed.model))
        self.say(f"   Accuracy on unseen digits: {before} before, {after} after.")
        return deed.model

    def steal(self, model: nn.Module) -> Path:
        self.say(f"\n2. A thief prunes {PRUNED_SHARE:.0%} of its weights, and fine-tunes it on their own data.")
        copy = fine_tune(prune(model, PRUNED_SHARE), self.others.inputs, self.others.labels, epochs=10, rate=1e-3)
        self.say(f"   Accuracy: {self.unseen.accuracy(copy)}.")
        return self.exported(copy, "stolen.onnx")

    def forge(self) -> Path:
        self.say("\n4. A forger goes after an innocent model, with ordinary digits as probes.")
        innocent, home = self.others.trained(), self.homes["forger"]
        probes = _Digits(self.unseen.inputs[:FALSE_PROBES], self.unseen.labels[:FALSE_PROBES])
        self.say(
            f"   If they could pick the answers, {probes.accuracy(innocent)} would match. But the answers are drawn."
        )
        deed = modeldeed.commit(probes.inputs, classes=10, name="forged", home=home)
        modeldeed.seal("forged", _Digits(deed.probes, deed.labels).trained(), home=home)
        return self.exported(innocent, "innocent.onnx")

    def take_to_arbiter(self, claimant: str, name: str, suspect: Path, file: str) -> Path:
        home, arbiter = self.homes[claimant], self.homes["arbiter"]
        case = modeldeed.dispute.open(name, suspect, arbiter=arbiter.keys().public, home=home).case
        while modeldeed.arbiter.hear(case, home=arbiter).to_move == "claimant":
            modeldeed.dispute.reveal(case, share=True, home=home)
        verdict = modeldeed.arbiter.decide(case, output=self.folder / file, home=arbiter).verdict
        assert verdict
        self.say(
            f"   Verdict: {verdict.outcome.upper()}. {verdict.matched} of {verdict.opened} opened probes match:"
            f" {verdict.bits} bits, of {verdict.threshold} needed."
        )
        return self.folder / file

    def audit(self, case_file: Path, expected: str) -> Audit:
        audit = modeldeed.audit_case(case_file, home=self.homes["auditor"])
        if not (audit.follows and audit.verdict and audit.verdict.outcome == expected):
            raise ModeldeedError(f"{case_file.name} did not audit as {expected!r}", "rerun with --dir, and report it")
        self.say(f"   {case_file.name}: the verdict {expected!r} follows.")
        return audit

    def exported(self, model: nn.Module, name: str) -> Path:
        export_onnx(model, (64,), "float32", self.folder / name)
        return self.folder / name
