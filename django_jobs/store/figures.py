"""The figures in one row of the statistics, and how they add up.

Times are kept as histograms with fixed buckets, because those can be added: the buckets of sixty
minutes make the hour's, where their medians would not.
"""

import json
from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from django_jobs.models import Statistic

# The buckets' upper bounds in seconds, from 0.1 ms to 9 days. Stored rows name them by value.
BOUNDS = (
    *(
        float(f"{step}e{power}")
        for power in range(-4, 6)
        for step in (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 7.5)
    ),
    float("inf"),
)


@dataclass
class Histogram:
    """How many durations fell in each bucket, by the bucket's upper bound."""

    buckets: Counter[float] = field(default_factory=Counter)
    total: float = 0
    longest: float = 0

    def observe(self, nanoseconds: list[float]) -> None:
        """Add many durations. After a sort, the work is for each bucket and not for each job."""
        nanoseconds.sort()
        start = bisect_left(nanoseconds, 0)
        # A job that was run ahead of its time has not waited.
        nanoseconds[:start] = [0] * start
        self.total += sum(nanoseconds) / 1e9
        start = 0
        while start < len(nanoseconds):
            bound = BOUNDS[bisect_left(BOUNDS, nanoseconds[start] / 1e9)]
            end = bisect_right(nanoseconds, bound * 1e9, start + 1)
            self.buckets[bound] += end - start
            self.longest = max(self.longest, nanoseconds[end - 1] / 1e9)
            start = end

    def add(self, other: Histogram) -> None:
        self.buckets.update(other.buckets)
        self.total += other.total
        self.longest = max(self.longest, other.longest)

    def at_most(self, bound: float) -> int:
        return sum(count for upper, count in self.buckets.items() if upper <= bound)

    def quantile(self, share: float) -> float | None:
        """An estimate, as if the durations in a bucket were spread evenly. None without any."""
        rank = share * self.buckets.total()
        for bound, count in sorted(self.buckets.items()):
            if rank <= count:
                index = bisect_left(BOUNDS, bound)
                lower, upper = BOUNDS[index - 1] if index else 0, min(bound, self.longest)
                return lower + (upper - lower) * rank / count
            rank -= count
        return None


@dataclass
class Figures:
    # Jobs that ended, by state, and attempts by outcome.
    ended: Counter[str] = field(default_factory=Counter)
    attempts: Counter[str] = field(default_factory=Counter)
    # How many attempts have a wait and a run time. Those of a lost worker have none.
    timed: int = 0
    wait: Histogram = field(default_factory=Histogram)
    run: Histogram = field(default_factory=Histogram)

    @classmethod
    def of(cls, row: Statistic) -> Figures:
        counts = json.loads(row.counts_json or "{}")
        return cls(
            Counter(done=row.done, failed=row.failed, cancelled=row.cancelled),
            Counter(counts.get("attempts")),
            row.done + row.failed if row.timed is None else row.timed,
            Histogram(Counter(dict(counts.get("wait", ()))), row.wait_total, row.wait_max),
            Histogram(Counter(dict(counts.get("run", ()))), row.run_total, row.run_max),
        )

    def add(self, other: Figures) -> None:
        self.ended.update(other.ended)
        self.attempts.update(other.attempts)
        self.timed += other.timed
        self.wait.add(other.wait)
        self.run.add(other.run)

    def as_row(self, period: int, start: datetime, queue_name: str, name: str) -> Statistic:
        counts = {
            "attempts": self.attempts,
            "wait": list(self.wait.buckets.items()),
            "run": list(self.run.buckets.items()),
        }
        return Statistic(
            period=period,
            start=start,
            queue_name=queue_name,
            name=name,
            done=self.ended["done"],
            failed=self.ended["failed"],
            cancelled=self.ended["cancelled"],
            retried=self.attempts["retried"],
            timed=self.timed,
            wait_total=self.wait.total,
            wait_max=self.wait.longest,
            run_total=self.run.total,
            run_max=self.run.longest,
            counts_json=json.dumps(counts, separators=(",", ":")),
        )
