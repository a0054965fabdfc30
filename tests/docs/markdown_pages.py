"""The manual as a Markdown parser reads it."""

import shlex

from markdown_it import MarkdownIt

from tests.pipeline_runs import REPOSITORY_ROOT

PAGE_PATHS = [
    path.relative_to(REPOSITORY_ROOT).as_posix()
    for path in (*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md"))
]
PAGE_PATHS.sort()


def parse_tokens(page):
    return MarkdownIt().enable("table").parse((REPOSITORY_ROOT / page).read_text(encoding="utf-8"))


def list_inline_tokens(page):
    return [span for token in parse_tokens(page) for span in token.children or []]


def extract_code_blocks(page, *languages):
    """The code blocks in these languages, where "" is an indented or unlabelled block."""
    code = [token for token in parse_tokens(page) if token.type in ("fence", "code_block")]
    return [token.content for token in code if token.info in languages]


def parse_commands(texts, programs=("periop", "kedro")):
    """Return the words of each line of `texts` that starts with one of `programs`."""
    lines = "\n".join(texts).replace("\\\n", " ").replace("./in-venv ", "").splitlines()
    command_lines = [
        line for line in lines if len(line.split()) > 1 and line.split()[0] in programs
    ]
    return [shlex.split(line, comments=True) for line in command_lines]
