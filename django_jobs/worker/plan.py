"""What a worker has been asked to do, from its command line."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Plan:
    queues: Sequence[str]
    processes: int
    threads: int
    burst: bool
    max_jobs: int | None
    max_jobs_per_child: int | None
    max_time: float | None
    max_memory: int | None
    grace: float
    # Defaults for the options of jobs, as `conf.use_flags` takes them.
    flags: dict[str, Any]
    # None unless -v was given, since the project's LOGGING then decides.
    verbosity: int | None
    # By alias. A test runner changes these after the settings are read.
    database_names: dict[str, Any]
