"""Results, as text for a person or as JSON."""

from psloc.core.options import as_json


def printable(text: object) -> str:
    """Users' text, without the control characters that a terminal would act on."""
    plain = str(text).replace("\N{NO-BREAK SPACE}", " ")
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in plain)


def print_result(result: object, json: bool = False) -> None:
    print(as_json(result) if json else printable(result))
