"""A MkDocs hook, which fills in the pages that are generated: the README, the commands and the API."""

import re
from pathlib import Path
from typing import Any

import typer

import psloc
from psloc.cli.main import app

ROOT = Path(__file__).parents[1]


def _readme() -> str:
    return re.sub(r"\]\(docs/", "](", (ROOT / "README.md").read_text(encoding="utf-8"))


def _commands() -> str:
    group: Any = typer.main.get_command(app)
    sections = []
    for name, command in sorted(group.commands.items()):
        context = command.context_class(command, info_name=f"psloc {name}", terminal_width=100, max_content_width=100)
        sections.append(f"## {name}\n\n```text\n{command.get_help(context)}\n```\n")
    return "\n".join(sections)


def _api() -> str:
    functions = (getattr(psloc, name) for name in sorted(psloc.__all__) if name[0].islower())
    return "\n".join(f"::: {function.__module__}.{function.__name__}\n" for function in functions)


def on_page_markdown(markdown: str, **_: Any) -> str:
    makers = {"readme": _readme, "commands": _commands, "api": _api}
    return re.sub(r"<!-- generated: (\w+) -->", lambda mark: makers[mark[1]](), markdown)
