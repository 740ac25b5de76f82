"""Moving a chain along, stopping it and bringing it back.

The link that a chain has reached is its current one. Only a current link's ending can be the
chain's, so a batch counts each chain once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from django_jobs.models import Job
from django_jobs.models.job import ENDED, RETRIABLE
from django_jobs.store import clock, rows
from django_jobs.store.announce import announce_rows
from django_jobs.store.rows import Row

STOPPED = "Chain stopped"

# A member's batch, if it has one, and how the member ended.
Ending = tuple[int | None, str]


def follow(ended: Sequence[Row]) -> tuple[list[Ending], list[Row]]:
    """Start each next link. Return the chains that have ended, and the links left to cancel."""
    endings: list[Ending] = []
    stops: dict[int | None, tuple[int, str]] = {}
    going = []
    for row in sorted(ended, key=lambda row: -row.chain_index):
        if row.state == "done" and row.chain_index + 1 < row.chain_length:
            going.append(row)
            continue
        if row.is_current:
            endings.append((row.batch_id, row.state))
        if row.state != "done" and row.cause != STOPPED:
            stops[row.chain_id] = (row.chain_index, f"{row.name} #{row.id} {_verb(row)}")

    now, following = clock.now(), _next_links(going)
    for row in going:
        link = following.get(row.chain_id)
        if link is None or link.state in ENDED:
            endings.append((row.batch_id, "cancelled"))
            stops[row.chain_id] = (row.chain_index, "an earlier link was cancelled")
        else:
            link.run_after = max(link.run_after, now)
            link.place(link.run_after, now)
        if link:
            link.is_current = True
    rows.save(list(following.values()), *rows.PLACE, "run_after", "is_current")
    announce_rows(following.values())

    stranded = []
    for link in _open_links(stops):
        index, reason = stops[link.chain_id]
        if link.chain_index > index and link.state not in ENDED:
            link.last_error = f"Cancelled because its chain stopped: {reason}."
            stranded.append(link)
    return endings, stranded


def revivable(chosen: Sequence[Row]) -> list[Row]:
    """The links that come back if these are retried. A link cannot overtake one that has ended."""
    ids = {row.id for row in chosen}
    chains = defaultdict(list)
    for link in sorted(_open_links({row.chain_id for row in chosen}), key=lambda r: r.chain_index):
        chains[link.chain_id].append(link)
    revived: list[Row] = []
    for links in chains.values():
        for index, link in enumerate(links if links[0].is_current else (), links[0].chain_index):
            if link.chain_index != index:
                break
            if link.state in RETRIABLE:
                before = revived[-1] if revived and revived[-1].chain_id == link.chain_id else None
                fell_too = before and (
                    link.cause == STOPPED or link.finished_at == before.finished_at
                )
                if not (link.id in ids or fell_too):
                    break
                revived.append(link)
    return revived


def _verb(row: Row) -> str:
    return "failed" if row.state == "failed" else "was cancelled"


def _next_links(done: Sequence[Row]) -> dict[int | None, Row]:
    wanted = {row.chain_id: row.chain_index + 1 for row in done}
    near = Job.objects.filter(chain_id__in=wanted, chain_index__in=set(wanted.values()))
    found = near.values_list("id", "chain_id", "chain_index") if wanted else ()
    ids = [job_id for job_id, chain_id, index in found if wanted[chain_id] == index]
    return {link.chain_id: link for link in rows.lock(ids, wait=True)}


def _open_links(chain_ids: Collection[int | None]) -> list[Row]:
    if not chain_ids:
        return []
    found = Job.objects.filter(chain_id__in=chain_ids).values_list("id", "state")
    links = rows.lock([job_id for job_id, state in found if state != "done"], wait=True)
    return [link for link in links if link.state != "done"]
