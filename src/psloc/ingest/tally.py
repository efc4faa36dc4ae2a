"""The count with which every import ends."""

from collections import Counter
from collections.abc import Iterable
from typing import Any


class Tally:
    """Rows read and dropped. Those that are not dropped are used. `figures` are further numbers about the events."""

    def __init__(self) -> None:
        self.read = 0
        self.dropped: Counter[str] = Counter()
        self.figures: Counter[str] = Counter()
        self.notes: list[str] = []

    def drop(self, reason: str, rows: Any) -> None:
        if rows:
            self.dropped[reason] += int(rows)

    def skip(self, reason: str, rows: Any) -> None:
        """Rows that a reader drops before handing on the rest."""
        self.read += int(rows)
        self.drop(reason, rows)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def note_all(self, texts: Iterable[str]) -> None:
        self.notes = list(dict.fromkeys([*self.notes, *texts]))

    def summary(self) -> dict[str, Any]:
        used = self.read - self.dropped.total()
        return {"read": self.read, "used": used, "dropped": dict(self.dropped), **self.figures, "notes": self.notes}

    def __str__(self) -> str:
        return in_words(self.summary())


def in_words(summary: dict[str, Any]) -> str:
    dropped = Counter(summary["dropped"])
    lines = [f"Rows read: {summary['read']:,}. Used: {summary['used']:,}. Dropped: {dropped.total():,}."]
    lines += [f"  {rows:,} {reason}" for reason, rows in dropped.most_common()]
    for name, value in summary.items():
        if name not in ("read", "used", "dropped", "notes"):
            lines.append(f"{name.replace('_', ' ').capitalize()}: {value:{'.4g' if value % 1 else ',.0f'}}")
    return "\n".join(lines + summary["notes"])
