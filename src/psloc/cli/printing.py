"""Results, as text for a person or as JSON."""

from psloc.core.options import as_json
from psloc.report.result import printable


def print_result(result: object, json: bool = False) -> None:
    print(as_json(result) if json else printable(result))
