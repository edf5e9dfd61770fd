"""The docs say what the code does."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import msgspec
import pytest

from modeldeed.cli import modeldeed as cli
from modeldeed_judge import record
from modeldeed_protocol import commitments, decisions, notices, receipts, statements, steps
from support.commands import run

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def commands(group=cli, prefix=""):
    for name, command in group.commands.items():
        yield from commands(command, f"{name} ") if isinstance(command, click.Group) else [(prefix + name, command)]


COMMANDS = dict(commands())


def test_the_readme_gets_from_install_to_a_checked_model():
    (script,) = re.findall(r"```python\n(.*?)```", PAGES["README.md"], re.DOTALL)
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert [line.partition(":")[0] for line in printed.splitlines()] == ["present", "not shown"]
    lines = re.findall(r"^modeldeed (.*?) +#", PAGES["README.md"], re.MULTILINE)
    assert len(lines) == 2
    for line in lines:
        run(*shlex.split(line), MODELDEED_PASSPHRASE="correct horse")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_and_json_and_is_in_the_reference(name):
    assert COMMANDS[name].help and any("--json" in option.opts for option in COMMANDS[name].params)
    assert f"`{name}`" in PAGES["reference.md"]


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_options_and_links_in_a_page_exist(page):
    for line in re.findall(r"(?:^|`)modeldeed ([a-z][^`\n#]*)", PAGES[page], re.MULTILINE):
        name = next(name for name in COMMANDS if f"{line} ".startswith(f"{name} "))
        known = {flag for option in COMMANDS[name].params for flag in option.opts}
        assert set(re.findall(r"(?<= )--?[a-z-]+", line)) <= known, line
    for link in re.findall(r"\]\(([^)#]+)", PAGES[page]):
        assert (ROOT / ("" if page == "README.md" else "docs") / link).exists(), link


def test_the_specification_names_every_message_field_and_ruling():
    specification, unsigned = PAGES["protocol.md"], {record.Summons, steps.Step}
    for module in (record, steps, commitments, decisions, notices, receipts, statements):
        for kind in vars(module).values():
            if (
                isinstance(kind, type)
                and issubclass(kind, msgspec.Struct)
                and kind.__module__ == module.__name__
                and kind not in unsigned
            ):
                tag = (
                    (kind.__struct_config__.tag or "")
                    .removeprefix("modeldeed/")
                    .removeprefix("case/")
                    .removesuffix("/v1")
                )
                names = [f"{field.name}{'' if field.required else '?'}" for field in msgspec.structs.fields(kind)]
                assert all(f"`{name}`" in specification for name in [*names, *([tag] if tag else [])]), kind
    assert all(word in specification for word in [*decisions.Ground, *decisions.Outcome, *record.Trial])
