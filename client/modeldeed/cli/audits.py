"""An auditor's commands. Each exits 0 if what it checks holds, 1 if it does not, and 2 on an error."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import modeldeed
from modeldeed.cli.output import PATH, fields, json_option, report, report_fields

if TYPE_CHECKING:
    from modeldeed_judge.appraisal import Named
    from modeldeed_protocol.decisions import Decision

DOES_NOT_HOLD = 1


@click.group()
def audit() -> None:
    """Check other people's files, offline, or a registry's log."""


@audit.command("case")
@click.argument("file", type=PATH)
@click.option("--suspect", type=PATH, help="The suspect's file, to rerun its responses.")
@click.option(
    "--calibration", type=PATH, multiple=True, help="A side's calibration.npz, if the arbiter used it. Repeatable."
)
@click.option("--material", type=PATH, multiple=True, help="A side's material-N.npz, if its run is graded. Repeatable.")
@click.option("--page", type=PATH, help="Write the verdict here as an HTML document.")
@click.option("--public-page", type=PATH, help="Write a version of the document that is safe to publish.")
@json_option
def audit_case(file: Path, as_json: bool, **options: Any) -> int:
    """Replay the verdict in the case FILE.

    Exits 0 if it follows from the file, 1 if it does not, and 2 on an error.
    """
    result = modeldeed.audit_case(file, **options)
    facts: dict[str, object] = {
        "audit": f"the verdict {'follows' if result.follows else 'does not follow'}: {result.reason}",
        "case": result.case,
        **verdict_fields(result.verdict),
        **{f"sha256 of {one.name}": one.sha256 for one in result.suspect},
        "endpoint": result.endpoint,
        "asked as": result.description,
        **{str(party.role): _describe(party) for party in result.parties},
        **{key.role: f"{key.key} ({'trusted' if key.trusted else 'not trusted'} by you)" for key in result.keys},
    }
    report(as_json, result, fields(facts), result.notes)
    return 0 if result.follows else DOES_NOT_HOLD


@audit.command("run")
@click.argument("file", type=PATH)
@click.argument("suspect", type=PATH)
@json_option
def audit_run(file: Path, suspect: Path, as_json: bool) -> int:
    """Test the ONNX file SUSPECT against the published run in FILE.

    Exits 0 if the mark is present, 1 if that is not shown, and 2 on an error.
    """
    finding = modeldeed.audit_run(file, suspect)
    report_fields(as_json, finding)
    return 0 if finding.present else DOES_NOT_HOLD


@audit.command("timestamp")
@click.argument("file", type=PATH)
@click.argument("model", type=PATH)
@json_option
def audit_timestamp(file: Path, model: Path, as_json: bool) -> int:
    """Check that FILE dates MODEL.

    Exits 0 if it does, 1 if it does not, and 2 on an error.
    """
    dated = modeldeed.audit_timestamp(file, model)
    if dated is None:
        report(as_json, None, ["this is not a true timestamp of that model"])
        return DOES_NOT_HOLD
    report_fields(as_json, dated)
    return 0


@audit.command("log")
@click.argument("url")
@click.option("--against", multiple=True, metavar="FILE|URL", help="A checkpoint or a witness to compare. Repeatable.")
@click.option("--afresh", is_flag=True, help="Read the whole log again, and not only what is new.")
@json_option
def audit_log(url: str, against: tuple[str, ...], afresh: bool, as_json: bool) -> int:
    """Verify the whole log of the registry at URL; after that, only what is new.

    Exits 0 if it holds, 1 if it does not, and 2 on an error.
    """
    result = modeldeed.audit_log(url, against=against, afresh=afresh)
    report_fields(as_json, result)
    return 0 if result.holds else DOES_NOT_HOLD


@audit.command("proof")
@click.argument("file", type=PATH)
@json_option
def audit_proof(file: Path, as_json: bool) -> int:
    """Check a .tlog-proof FILE, which says that a log holds an entry.

    Exits 0 if it holds, 1 if it does not, and 2 on an error.
    """
    result = modeldeed.audit_proof(file)
    report_fields(as_json, result)
    return 0 if result.holds else DOES_NOT_HOLD


@audit.command("fork")
@click.argument("file", type=PATH)
@json_option
def audit_fork(file: Path, as_json: bool) -> int:
    """Check a FILE that accuses a registry of signing two histories.

    Exits 0 if it proves that, 1 if it does not, and 2 on an error.
    """
    result = modeldeed.audit_fork(file)
    report_fields(as_json, result)
    return 0 if result.holds else DOES_NOT_HOLD


def verdict_fields(verdict: "Decision | None") -> dict[str, str]:
    from modeldeed_judge.wording import GROUNDS, attribution_of, evidence_of

    if verdict is None:
        return {}
    return {
        "verdict": f"{verdict.outcome}: {GROUNDS[verdict.ground]}",
        "evidence": evidence_of(verdict),
        "suspect": attribution_of(verdict),
        "serial": verdict.serial,
        "claimant": verdict.claimant,
    }


def _describe(party: "Named") -> str:
    if party.endorsement:
        return f"{party.key}, endorsed as {party.endorsement.subject!r} by {party.endorsement.authority!r}"
    return f"{party.key}, not endorsed" + (f"; calls itself {party.claimed_name!r}" if party.claimed_name else "")


COMMANDS = (audit,)
