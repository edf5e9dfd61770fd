"""Files in the first formats keep opening. They are never made again."""

import gzip
from pathlib import Path

import modeldeed
from support.models import lookup_model

STORED = Path(__file__).with_name("stored")


def test_a_home_opens_whole_and_its_registry_carries_on():
    restored = modeldeed.import_vault(STORED / "v1.backup", "for tests only")
    assert restored.marks == {"protected": "restored", "unsealed": "restored"}
    protected, unsealed = modeldeed.load("protected"), modeldeed.load("unsealed")
    assert protected.serial == "MD-IDJEKG-I75SR5-ZFM6R3-IDRPUI"
    suspects = protected.model, protected.export("marked.onnx"), protected.base_model
    assert [modeldeed.check("protected", suspect).present for suspect in suspects] == [True, True, False]
    assert unsealed.labels[:5].tolist() == ["fox", "dog", "fox", "owl", "fox"] and unsealed.summary()["exposed"] == 32
    model = lookup_model(Path("named.onnx"), unsealed.probes, None, responses=unsealed.labels.astype(object))
    assert modeldeed.seal("unsealed", model).stage == "sealed"


def test_a_case_file_replays(home):
    Path("v1.case").write_bytes(gzip.decompress((STORED / "v1.case.gz").read_bytes()))
    home.trust("registry", modeldeed.audit_case("v1.case").keys[0].key)
    audit = modeldeed.audit_case("v1.case")
    assert (audit.follows, audit.verdict.outcome, audit.verdict.ground) == (True, "upheld", "claimant prevails")
