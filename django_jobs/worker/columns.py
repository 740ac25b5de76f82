"""The form in which claimed jobs cross the pipe to a child.

Pickled one by one, they would add a third to the time of the benchmark's empty job. So they go as
columns, and a column that has one value throughout, as most do, gives it only once.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any

from django_jobs.store.claims import ClaimedJob

type Columns = list[tuple[Any, ...]]


def pack(claimed_jobs: Sequence[ClaimedJob]) -> Columns:
    return [
        column[:1] if column.count(column[0]) == len(column) else column
        for column in zip(*claimed_jobs, strict=True)
    ]


def unpack(columns: Columns) -> Iterator[ClaimedJob]:
    # The ids differ, so their column has its whole length.
    count = max(map(len, columns))
    whole = (column if len(column) == count else repeat(column[0], count) for column in columns)
    return map(partial(tuple.__new__, ClaimedJob), zip(*whole, strict=True))
