"""The examples, links and names of the manual."""

import doctest
import importlib
import importlib.util
import re
import shlex
from pathlib import Path

import pytest
import typer

import wavesight
from tests.support.manual import parse_code_blocks, run_examples
from wavesight.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = sorted((ROOT / "src").rglob("*.py"))


def read_code_blocks(page):
    return parse_code_blocks(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if {"sh", "python"} & dict(read_code_blocks(page)).keys()],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path):
    run_examples(page.read_text(encoding="utf-8"), tmp_path)


def walk_commands(group, path=()):
    for name, command in group.commands.items():
        yield from (
            walk_commands(command, (*path, name))
            if hasattr(command, "commands")
            else [((*path, name), command)]
        )


COMMANDS = dict(walk_commands(typer.main.get_command(app)))


def check_options(line):
    words = tuple(shlex.split(line, comments=True)[1:])
    command = COMMANDS.get(words[:1]) or COMMANDS.get(words[:2])
    assert command, line
    known = {
        "--help",
        *(name for option in command.params for name in (*option.opts, *option.secondary_opts)),
    }
    assert {word.split("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= known, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_benchmarks_and_command_options_exist(page):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for module in re.findall(r"python -m (benchmarks[\w.]*)", text):
        assert importlib.util.find_spec(module), module
    for _, block in read_code_blocks(page):
        for line in re.findall(r"^wavesight [a-z][^|&>\n]*", block.replace("\\\n", " "), re.MULTILINE):
            check_options(line)


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_help_has_an_example_with_real_options(path):
    examples = re.findall(r"wavesight [a-z][^|&>\n]*", f"{COMMANDS[path].help}\n{COMMANDS[path].epilog}")
    assert examples
    for line in examples:
        check_options(line)


@pytest.mark.parametrize(
    "source", [s for s in SOURCES if ">>> " in s.read_text(encoding="utf-8")], ids=lambda source: source.name
)
def test_docstring_examples_pass(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(".".join(source.relative_to(ROOT / "src").with_suffix("").parts))
    assert doctest.testmod(module, extraglobs={"wavesight": wavesight}).failed == 0


def test_every_public_name_loads_and_is_in_the_manual():
    page = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    assert [
        name for name in wavesight.__all__ if not getattr(wavesight, name) or f"`{name}" not in page
    ] == []
