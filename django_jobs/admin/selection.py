"""The jobs that a confirmation counted, carried in its form so that only those change."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from django.core import signing
from django.core.exceptions import BadRequest
from django.db.models import QuerySet

from django_jobs.db.connection import CHUNK_ROWS
from django_jobs.models import Job
from django_jobs.models.states import UNFINISHED

_SALT = "django_jobs.admin.selection"
# Waiting jobs pass between these states by themselves, which changes nothing for the operator.
_WAITING = UNFINISHED - {"running"}


class Part(NamedTuple):
    """Jobs, and the states that they may be in when their turn comes."""

    ids: list[int]
    states: frozenset[str]


@dataclass
class Selection:
    # Ascending ids, by the state that the jobs were in.
    ids: dict[str, list[int]]

    @classmethod
    def of(cls, found: Iterable[QuerySet[Job]], states: frozenset[str]) -> Selection:
        ids: dict[str, list[int]] = {}
        for jobs in found:
            for pk, state in jobs.order_by().values_list("pk", "state").iterator(10 * CHUNK_ROWS):
                if state in states:
                    ids.setdefault(state, []).append(pk)
        return cls({state: sorted(same) for state, same in ids.items()})

    @classmethod
    def loads(cls, text: str) -> Selection:
        try:
            gaps = signing.loads(text, salt=_SALT)
        except signing.BadSignature:
            raise BadRequest("This is no selection of jobs that the admin has made.") from None
        return cls({state: list(accumulate(same)) for state, same in gaps.items()})

    def dumps(self) -> str:
        # The gaps between ids compress to a few bits for each job.
        gaps = {state: [b - a for a, b in pairwise([0, *ids])] for state, ids in self.ids.items()}
        return signing.dumps(gaps, salt=_SALT, compress=True)

    def __len__(self) -> int:
        return sum(map(len, self.ids.values()))

    def parts(self) -> Iterator[Part]:
        """Waiting jobs go first, so that none of them starts in the place of a stopped one."""
        waiting = sorted(pk for state in _WAITING for pk in self.ids.get(state, ()))
        yield Part(waiting, _WAITING)
        yield Part(self.ids.get("running", []), UNFINISHED)
        # A chain's failed and cancelled links go together, or retrying would count some twice.
        ended = frozenset(self.ids) - UNFINISHED
        yield Part(sorted(pk for state in ended for pk in self.ids[state]), ended)
