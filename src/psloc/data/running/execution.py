"""How a command runs. None of this changes its answer."""

from dataclasses import dataclass

from psloc.core.options import Scheduler
from psloc.data.running.chunks import thread_count


@dataclass(frozen=True)
class Execution:
    """A public function makes one from its options of these names, and hands it down."""

    threads: int | None = None
    scheduler: Scheduler | None = None
    parts: bool = False
    force: bool = False

    def __post_init__(self) -> None:
        thread_count(self.threads)

    @property
    def local_threads(self) -> int:
        """For work in this process."""
        return thread_count(self.threads)

    @property
    def task_threads(self) -> int:
        """For work that a cluster shares out, if there is one. There each task has one thread."""
        return self.local_threads if self.scheduler is None else 1
