"""A report: one self-contained HTML page, with its figures and numbers as files beside it."""

import base64
import csv
import io
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from psloc.core.options import as_json
from psloc.data.output import PathLike, write_files
from psloc.data.ownership import voucher_for
from psloc.report.style import rendered
from psloc.version import __version__

Rows = Sequence[Mapping[str, Any]]


def as_csv(rows: Rows) -> bytes:
    """The rows' single values. Only psloc's own words and checked values go here, never a user's free text."""
    names = dict.fromkeys(name for row in rows for name, value in row.items() if not isinstance(value, dict | list))
    text = io.StringIO()
    writer = csv.DictWriter(text, list(names), extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def html_table(rows: Rows) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = ["".join(f"<th>{escape(name)}</th>" for name in names)]
    lines += ["".join(f"<td>{escape(str(row.get(name, '')))}</td>" for name in names) for row in rows]
    return "<table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"


class Page:
    def __init__(self, title: str, lead: str) -> None:
        self.title, self.lead = title, lead
        self.blocks: list[dict[str, Any]] = []
        self.files: dict[str, bytes] = {}

    def failed(self, failure: str | None) -> None:
        """If there is a `failure`, say so in the title and before all else."""
        if failure:
            self.title = f"Failed fit: {self.title}"
            self.blocks.insert(0, {"kind": "text", "text": f"{failure[0].upper()}{failure[1:]}."})

    def heading(self, text: str) -> None:
        self.blocks.append({"kind": "heading", "text": text})

    def text(self, text: str) -> None:
        self.blocks.append({"kind": "text", "text": text})

    def table(self, caption: str, rows: Rows) -> None:
        self.blocks.append({"kind": "table", "text": caption, "table": html_table(rows)})

    def figure(self, name: str, caption: str, figure: Figure) -> None:
        for kind in ("png", "pdf"):
            self.files[f"figures/{name}.{kind}"] = rendered(figure, kind)
        image = base64.b64encode(self.files[f"figures/{name}.png"]).decode()
        self.blocks.append({"kind": "figure", "text": caption, "image": image})

    def as_files(self, output: PathLike, results: Mapping[str, Any]) -> dict[Path, bytes]:
        """A folder with `report.html` last, or just the page if `output` ends in .html."""
        path = Path(output)
        is_page = path.suffix.lower() == ".html"
        files = {} if is_page else self.files | {"results.json": as_json(results).encode()}
        template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
        about = {"version": __version__, "voucher": voucher_for(files.values())}
        html = jinja2.Environment(autoescape=True).from_string(template).render(page=self, **about).encode()
        return (
            {path: html}
            if is_page
            else {path / name: content for name, content in (files | {"report.html": html}).items()}
        )

    def write(self, output: PathLike, results: Mapping[str, Any], force: bool) -> None:
        write_files(self.as_files(output, results), force)
