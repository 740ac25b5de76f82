"""Moving a chain along, stopping it and bringing it back.

The link that a chain has reached is its current one. Only a current link's ending can be the
chain's, so a batch counts each chain once.

The row of the first link that is not done serves as the chain's lock. The worker that records that
link holds it, and anyone else locks `open_ids` in order, so nobody waits here for a later link.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from django_jobs.db import clock
from django_jobs.models import Job
from django_jobs.models.states import ENDED, RETRIABLE, Reason
from django_jobs.store import rows, transitions
from django_jobs.store.rows import Row
from django_jobs.store.transitions import Ending
from django_jobs.store.wakeups import notify_rows

STOPPED = Ending("cancelled", "Chain stopped", reason=Reason.CHAIN_STOPPED)

# A member's batch, if it has one, and how the member ended.
type Member = tuple[int | None, str]


def follow(ended: Sequence[Row]) -> list[Member]:
    """Start the link after each one that is done, and return the chains that have ended."""
    going = [row for row in ended if _goes_on(row)]
    endings = [(row.batch_id, row.state) for row in ended if row.is_current and not _goes_on(row)]
    now, following = clock.now(), _next_links(going)
    for row in going:
        link = following.get(row.chain_id)
        if link is None or link.state in ENDED:
            # It was deleted or cancelled while it waited, and took the later links with it.
            endings.append((row.batch_id, "cancelled"))
        else:
            link.run_after = max(link.run_after, now)
            transitions.send_on(link, link.run_after, now)
        if link:
            link.is_current = True
    rows.save(list(following.values()), *transitions.POSITION, "run_after", "is_current")
    notify_rows(following.values())
    return endings


def stranded_by(stops: Iterable[Row]) -> list[Row]:
    """The waiting links behind these, each with its reason in `last_error`."""
    firsts = {row.chain_id: row for row in earliest(row for row in stops if row.chain_id)}
    stranded = []
    for link in rows.lock(open_ids(firsts), wait=True):
        stop = firsts[link.chain_id]
        if link.chain_index > stop.chain_index and link.state not in ENDED:
            verb = "failed" if stop.state == "failed" else "was cancelled"
            link.last_error = f"Cancelled because its chain stopped: {stop.name} #{stop.id} {verb}."
            stranded.append(link)
    return stranded


def earliest(jobs: Iterable[Row]) -> list[Row]:
    """These jobs without the links that come after another of them."""
    firsts: dict[tuple[bool, int], Row] = {}
    for row in sorted(jobs, key=lambda row: row.chain_index):
        firsts.setdefault((row.chain_id is None, row.chain_id or row.id), row)
    return list(firsts.values())


def revivable(open_links: Iterable[Row], chosen: Collection[int]) -> list[Row]:
    """The links that come back if the chosen are retried. None overtakes one that has ended."""
    chains = defaultdict(list)
    for link in sorted(open_links, key=lambda row: row.chain_index):
        chains[link.chain_id].append(link)
    return [link for links in chains.values() for link in _revivable(links, chosen)]


def open_ids(chain_ids: Collection[int | None]) -> list[int]:
    """The links of these chains that are not done."""
    if not chain_ids:
        return []
    found = Job.objects.filter(chain_id__in=chain_ids).values_list("id", "state")
    return [job_id for job_id, state in found if state != "done"]


def _revivable(links: list[Row], chosen: Collection[int]) -> list[Row]:
    revived: list[Row] = []
    # A chain cannot get past a deleted link.
    for index, link in enumerate(links, links[0].chain_index):
        if not links[0].is_current or link.chain_index != index:
            break
        if link.state in RETRIABLE or link.is_stopping:
            if not (link.id in chosen or (revived and link.reason == Reason.CHAIN_STOPPED)):
                break
            revived.append(link)
    return revived


def _goes_on(row: Row) -> bool:
    return row.state == "done" and row.chain_index + 1 < row.chain_length


def _next_links(done: Sequence[Row]) -> dict[int | None, Row]:
    wanted = {row.chain_id: row.chain_index + 1 for row in done}
    if not wanted:
        return {}
    near = Job.objects.filter(chain_id__in=wanted, chain_index__in=set(wanted.values()))
    found = near.values_list("id", "chain_id", "chain_index")
    ids = [job_id for job_id, chain_id, index in found if wanted[chain_id] == index]
    return {link.chain_id: link for link in rows.lock(ids, wait=True)}
