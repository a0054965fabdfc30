"""Every page's commands parse, its links resolve, and its generated content is current."""

import re
import tomllib
from contextlib import chdir

import pytest
from kedro.framework.cli.project import run
from typer.main import get_command

from docs.generate_pages import render_pages
from periop.cli.main import COMMANDS, app
from periop.core.parameters import load_parameters
from periop.pipeline_registry import register_pipelines
from tests.docs.markdown_pages import (
    PAGE_PATHS,
    extract_code_blocks,
    list_inline_tokens,
    parse_commands,
    parse_tokens,
)
from tests.pipeline_runs import REPOSITORY_ROOT


def assert_command_parses(command_line, is_complete):
    """Prose may omit a command's required arguments; a code block `is_complete`."""
    program, name, *arguments = command_line
    if name == "--help" or "--help" in arguments:
        assert name in ("--help", *COMMANDS, "run", "viz")
    elif program == "periop":
        command = get_command(app).commands[name]
        if is_complete:
            command.make_context(name, arguments)
        else:
            command.make_parser(command.context_class(command)).parse_args(arguments)
    elif name == "viz":
        assert arguments == []
    elif name != "run":
        assert f" {name} " in " package pipeline registry catalog ipython jupyter "
    else:
        with chdir(REPOSITORY_ROOT):
            options = run.make_context(name, arguments).params
        options["params"].pop("min_risk", None)  # the example in extending.md adds it and `alerts`
        load_parameters(**options["params"])
        assert {options["pipeline"] or "full", *options["pipelines"]} <= {
            *register_pipelines(),
            "alerts",
        }
        assert (REPOSITORY_ROOT / "conf" / (options["env"] or "local")).is_dir()


@pytest.mark.parametrize("page", PAGE_PATHS)
def test_commands_parse(page):
    for words in parse_commands(extract_code_blocks(page, "", "sh", "bash")):
        assert_command_parses(words, is_complete=True)
    for words in parse_commands(
        span.content for span in list_inline_tokens(page) if span.type == "code_inline"
    ):
        assert_command_parses(words, is_complete=False)


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("periop scores", "scores"),
        ("periop check --sight demo", "--sight"),
        ("periop check", "site"),
        ("kedro run --params split.fold=3", "unknown key 'fold'"),
        ("kedro run --pipeline fill", "fill"),
        ("kedro run --env no_paper", "no_paper"),
    ],
)
def test_invalid_command_fails_to_parse(line, expected_message):
    with pytest.raises(Exception, match=expected_message):
        assert_command_parses(*parse_commands([line]), is_complete=True)


def list_anchors(page):
    tokens = parse_tokens(page)
    headings = [
        tokens[index + 1].content for index, t in enumerate(tokens) if t.type == "heading_open"
    ]
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_local_links(page):
    """The file and the heading of each link within the repository."""
    addresses = [
        span.attrs.get("href") or span.attrs.get("src") for span in list_inline_tokens(page)
    ]
    parts = [address.partition("#") for address in addresses if address and "://" not in address]
    page_path = REPOSITORY_ROOT / page
    return [
        ((page_path.parent / file).resolve() if file else page_path, anchor)
        for file, _, anchor in parts
    ]


@pytest.mark.parametrize("page", PAGE_PATHS)
def test_links_resolve(page):
    assert [str(target) for target, _ in list_local_links(page) if not target.exists()] == []
    assert [
        (t.name, anchor)
        for t, anchor in list_local_links(page)
        if anchor and anchor not in list_anchors(t)
    ] == []


def test_readme_links_to_every_page():
    linked = {target for target, _ in list_local_links("README.md")}
    assert [page for page in PAGE_PATHS if (REPOSITORY_ROOT / page).resolve() not in linked] == [
        "README.md"
    ]


def test_every_subcommand_and_extra_is_documented():
    manual = "".join((REPOSITORY_ROOT / page).read_text("utf-8") for page in PAGE_PATHS)
    assert [name for name in COMMANDS if f"periop {name}" not in manual] == []
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert [
        name for name in project["optional-dependencies"] if f"| `{name}` |" not in manual
    ] == []


def test_generated_tables_are_current():
    stale = [path.name for path, text in render_pages().items() if path.read_text("utf-8") != text]
    assert not stale, "run: python docs/generate_pages.py"


def test_every_parameter_has_a_row():
    def iterate_keys(settings, prefix=""):
        for key, value in settings.items():
            yield from (
                iterate_keys(value, f"{prefix}{key}.")
                if isinstance(value, dict)
                else [prefix + key]
            )

    page = (REPOSITORY_ROOT / "docs/parameters.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| `([\w.]+)` \|", page)
    assert sorted(rows) == sorted(iterate_keys(load_parameters().model_dump()))
