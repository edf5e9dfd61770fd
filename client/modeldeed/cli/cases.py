"""The commands of a case: the claimant's, the arbiter's and the auditor's."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

import modeldeed
from modeldeed.cli.output import PATH, can_ask, fields, json_option, report, table

if TYPE_CHECKING:
    from modeldeed.docket import Status
    from modeldeed_protocol.cases import Decision

DOES_NOT_FOLLOW = 1


@click.group()
def dispute() -> None:
    """Bring a claim before an arbiter."""


@dispute.command("open")
@click.argument("name")
@click.argument("suspect", type=PATH)
@click.option("--arbiter", required=True, metavar="KEY", help="An arbiter whom the registry lists.")
@click.option("--respondent", help="Who you say holds the suspect. Only the case file records it.")
@json_option
def open_case(name: str, suspect: Path, arbiter: str, respondent: str | None, as_json: bool) -> None:
    """Claim that the ONNX file SUSPECT depends on your mark NAME."""
    _show(modeldeed.dispute.open(name, suspect, arbiter=arbiter, respondent=respondent), as_json)


@dispute.command()
@click.argument("case")
@click.option("--share", is_flag=True, help="Allow probes that are blends of your real inputs.")
@json_option
def reveal(case: str, share: bool, as_json: bool) -> None:
    """Open the fewest probes that will do, to the arbiter alone."""
    try:
        after = modeldeed.dispute.reveal(case, share=share)
    except modeldeed.dispute.ConsentNeeded as question:
        if not (can_ask() and click.confirm(f"{question.cause.capitalize()}. Go on?", err=True)):
            raise
        after = modeldeed.dispute.reveal(case, share=True)
    _show(after, as_json)


@dispute.command()
@click.argument("case", required=False)
@click.option("-o", "--output", type=PATH, help="Where to write the case file of a decided case.")
@json_option
def status(case: str | None, output: Path | None, as_json: bool) -> None:
    """Say where CASE stands, or list all your cases."""
    if case is not None:
        _show(modeldeed.dispute.status(case, output=output), as_json)
    elif output:
        raise click.UsageError("--output needs a CASE")
    else:
        _list(modeldeed.dispute.cases(), as_json)


@click.group()
def arbiter() -> None:
    """Hear and decide cases."""


@arbiter.command()
@json_option
def cases(as_json: bool) -> None:
    """List the cases before you, and whose move it is."""
    _list(modeldeed.arbiter.cases(), as_json)


@arbiter.command()
@click.argument("case")
@click.option("--suspect", type=PATH, help="The suspect, if it was too large to come through the registry.")
@json_option
def hear(case: str, suspect: Path | None, as_json: bool) -> None:
    """Freeze the suspect of CASE, or test the probes revealed in it."""
    _show(modeldeed.arbiter.hear(case, suspect=suspect), as_json)


@arbiter.command()
@click.argument("case")
@click.option("-o", "--output", type=PATH, help="Where to write the case file.  [default: CASE.case]")
@json_option
def decide(case: str, output: Path | None, as_json: bool) -> None:
    """Sign and log the verdict on CASE, and write its case file."""
    _show(modeldeed.arbiter.decide(case, output=output), as_json)


@click.group()
def audit() -> None:
    """Check other people's work."""


@audit.command("case")
@click.argument("file", type=PATH)
@json_option
def audit_case(file: Path, as_json: bool) -> int:
    """Replay the verdict in the case FILE, offline.

    Exits 0 if it follows from the file, 1 if it does not, and 2 on an error.
    """
    result = modeldeed.audit_case(file)
    facts = {
        "audit": f"the verdict {'follows' if result.follows else 'does not follow'}: {result.reason}",
        "case": result.case,
        **_verdict_fields(result.verdict),
        "sealed at": result.sealed_at,
        **{key.role: f"{key.key} ({'trusted' if key.trusted else 'not trusted'} by you)" for key in result.keys},
    }
    report(as_json, result, fields(facts), result.notes)
    return 0 if result.follows else DOES_NOT_FOLLOW


def _verdict_fields(verdict: "Decision | None") -> dict[str, str]:
    if verdict is None:
        return {}
    meaning = (
        "the suspect depends on this mark" if verdict.outcome == "upheld" else "no dependence on this mark was shown"
    )
    return {
        "verdict": f"{verdict.outcome}: {meaning}",
        "evidence": f"{verdict.bits} bits of {verdict.threshold} needed; {verdict.matched} of {verdict.opened} match",
        "against": "nobody: the suspect is unattributed",
        "serial": verdict.serial,
        "claimant": verdict.claimant,
    }


def _next_move(status: "Status") -> str | None:
    return status.to_move and f"the {status.to_move} runs `{status.next_command}`"


def _show(status: "Status", as_json: bool) -> None:
    facts = {"case": status.case, "stage": status.stage, "next": _next_move(status), **_verdict_fields(status.verdict)}
    secret = ["the case file holds opened probes; give it only to those who must audit it"] if status.case_file else []
    report(as_json, status, fields({**facts, "case file": status.case_file}), [*status.notes, *secret])


def _list(found: "list[Status]", as_json: bool) -> None:
    rows = ((one.case, one.stage, one.verdict.outcome if one.verdict else _next_move(one)) for one in found)
    report(as_json, found, table(rows), [] if found else ["there are no cases"])


COMMANDS = (dispute, arbiter, audit)
