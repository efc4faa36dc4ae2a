"""The count with which every import ends."""

from collections import Counter
from collections.abc import Iterable
from typing import Any


class Tally:
    """Rows read and dropped. `figures` are further numbers about the events."""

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
        self.note_all([text])

    def note_all(self, texts: Iterable[str]) -> None:
        self.notes = list(dict.fromkeys([*self.notes, *texts]))

    def summary(self) -> dict[str, Any]:
        used = self.read - self.dropped.total()
        return {"read": self.read, "used": used, "dropped": dict(self.dropped), **self.figures, "notes": self.notes}

    def __str__(self) -> str:
        dropped = self.dropped.total()
        lines = [f"Rows read: {self.read:,}. Used: {self.read - dropped:,}. Dropped: {dropped:,}."]
        lines += [f"  {rows:,} {reason}" for reason, rows in self.dropped.most_common()]
        for name, value in self.figures.items():
            lines.append(f"{name.replace('_', ' ').capitalize()}: {value:{'.4g' if value % 1 else ',.0f'}}")
        return "\n".join(lines + self.notes)
