"""Tests of the docstring examples, and of the Python and `kdask ...` code in the docs pages.

A page runs from top to bottom, in one namespace, in a directory that holds `points.zarr` (five
clusters in eight columns). To exempt a block, put `<!-- not run: the reason -->` on the line above
it; its syntax, and its command-line options, are still checked.
"""

import doctest
import inspect
import re
import runpy
import shlex
from dataclasses import fields
from pathlib import Path

import pytest
from click.testing import CliRunner
from matplotlib import pyplot

import kdask
from kdask.cli import main
from kdask.cli.demo import write_demo_store
from kdask.core.options import Options

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK_PATTERN = re.compile(
    r"^(<!-- not run: [^\n]+ -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL
)
SHELLS = ("sh", "bash", "shell", "console")
ROW_COUNT = 3_000


def iter_code_blocks(page):
    """Yield whether each fenced block is exempt, its language, its code and its line number."""
    text = page.read_text(encoding="utf-8")
    for match in BLOCK_PATTERN.finditer(text):
        yield bool(match[1]), match[2], match[3], text.count("\n", 0, match.start(3))


def iter_commands(code):
    """Yield the arguments of each `kdask` command in `code`."""
    for line in code.replace("\\\n", " ").splitlines():
        if (line := line.removeprefix("$ ")).startswith("kdask "):
            yield shlex.split(line, comments=True)[1:]


def has_code(page):
    return any(
        language == "python" or any(iter_commands(code))
        for _, language, code, _ in iter_code_blocks(page)
    )


def iter_public_objects():
    """Yield the name and value of each export, and of its public methods and properties."""
    for name in kdask.__all__:
        yield name, (value := getattr(kdask, name))
        for member_name, member in inspect.getmembers(value) if inspect.isclass(value) else ():
            function = member.fget if isinstance(member, property) else member
            is_private = member_name.startswith("_") or ":meta private:" in (member.__doc__ or "")
            module = function.__module__ if inspect.isfunction(function) else ""
            if not is_private and module.startswith("kdask"):
                yield f"{name}.{member_name}", function


PUBLIC_OBJECTS = dict(iter_public_objects())


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("page", list(filter(has_code, PAGES)), ids=lambda page: page.name)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if not any("demo --store points.zarr" in code for _, _, code, _ in iter_code_blocks(page)):
        write_demo_store("points.zarr", ROW_COUNT, None)
    if any('"customers.csv"' in code for _, _, code, _ in iter_code_blocks(page)):
        runpy.run_path(str(ROOT / "examples/sample_data.py"))["write_customers"]()
    namespace = {"__name__": "__main__"}
    for is_exempt, language, code, line in iter_code_blocks(page):
        if language == "python":
            # The padding makes a traceback give the page's own line numbers.
            program = compile("\n" * line + code, page, "exec")
            if not is_exempt:
                exec(program, namespace)
        for arguments in iter_commands(code) if language in SHELLS else ():
            if is_exempt:
                main.commands[arguments[0]].make_context(arguments[0], arguments[1:])
                continue
            row_limit = ["--rows", str(ROW_COUNT)] if arguments[0] == "demo" else []
            result = CliRunner().invoke(main, arguments + row_limit)
            assert result.exit_code == 0, f"kdask {shlex.join(arguments)}\n{result.output}"
            assert not row_limit or result.stdout.startswith("k = 5 ")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docstring = inspect.getdoc(PUBLIC_OBJECTS[name]) or ""
    example = doctest.DocTestParser().get_doctest(docstring, {}, name, None, None)
    assert example.examples, f"The docstring of {name} has no example."
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(example).failed


def test_recommend_documents_every_option():
    documented = re.findall(r"^([\w, ]+) : ", inspect.getdoc(kdask.recommend), re.MULTILINE)
    assert {field.name for field in fields(Options)} <= set(", ".join(documented).split(", "))


def test_command_line_page_names_every_option():
    text = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")
    flags = {option.opts[0] for command in main.commands.values() for option in command.params}
    assert [flag for flag in flags if flag.startswith("--") and flag not in text] == []
