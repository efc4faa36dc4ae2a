"""Numbers with the digits that their errors deserve. This loads no plotting library."""


def with_error(value: float, error: float) -> str:
    """Both to the error's second digit."""
    digits = max(0, 1 - int(f"{error:e}".split("e")[1])) if 0 < error < 1e9 else 2
    return f"{value:.{digits}f}\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}{error:.{digits}f}"
