"""The first half of admission: thinning out the jobs that wait for a key, and handing it on.

A key's line is its holder, if it has one, and then its waiting jobs, oldest first. A pass reads
only the front of each line, so a long line delays no other.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from django_jobs.api.registry import options_of
from django_jobs.concurrency import admission, merging
from django_jobs.concurrency.admission import Pass
from django_jobs.db.dialects import dialect
from django_jobs.models.states import Stage
from django_jobs.store import rows, transitions
from django_jobs.store.rows import Row
from django_jobs.store.transitions import Ending
from django_jobs.store.wakeups import notify_rows

# The most jobs of one key that are merged or dropped in one pass.
WINDOW = 200
# Seconds between looks at a key whose jobs are in several queues, since one may close.
_RECHECK_QUEUES = 1


class Front(NamedTuple):
    """A job near the front of a key's line, read without a lock. They sort in their order."""

    stage: int
    id: int
    name: str
    state: str

    @property
    def waits(self) -> bool:
        return self.stage == Stage.WAITS_FOR_KEY


class Handed(NamedTuple):
    # The limits that the keys' new holders now wait for.
    limits: set[str]
    to_end: Mapping[Ending, list[Row]]


def hand_on(turn: Pass, keys: Collection[str]) -> Handed:
    """Merge or drop what waits for these keys, and give each free key to its next job."""
    fronts, cut_short = _fronts(keys)
    lines = _lock(turn, fronts)
    options = {key: options_of(line[-1].name) for key, line in lines.items()}
    free = {key for key in lines if fronts[key][0].waits or options[key].once_per}

    set_aside = []
    for key in [key for key in lines if options[key].merges]:
        lines[key], closed = _split_off_closed(turn, key, lines[key])
        set_aside.append(closed)
        if closed and closed[0].stage != Stage.WAITS_FOR_KEY and _give_key_back(turn, closed[0]):
            free.add(key)
    merged, broken = merging.merge(
        [*(lines[key] for key in lines if options[key].merges), *set_aside], turn.now
    )
    dropped = merging.drop(turn, {k: _waiting(lines[k]) for k in lines if options[k].once_per})
    # Newer arguments may wait beyond the window, and a broken job must end before its key moves.
    free -= (cut_short & {row.key_hash for row in merged}) | {row.key_hash for row in broken}

    moved = [_give_key(turn, waiting[0]) for key in free if (waiting := _waiting(lines[key]))]
    rows.save(moved, *transitions.POSITION)
    notify_rows(moved)
    limits = {row.limit_hash for row in moved if row.limit_hash}
    return Handed(limits, {merging.MERGED: merged + dropped, merging.BROKEN: broken})


def _fronts(keys: Collection[str]) -> tuple[dict[str, list[Front]], set[str]]:
    """The jobs to look at for each key that has work to do, and the keys that may have more."""
    fronts = _read_fronts(keys, 2)
    crowded = {key for key, front in fronts.items() if len(front) > 1 and _thins(front[0])}
    window = admission.share(crowded, WINDOW)
    fronts = {key: front[:1] for key, front in fronts.items()} | _read_fronts(crowded, window)
    fronts = {key: front for key, front in fronts.items() if front[-1].waits}
    return fronts, {key for key, front in fronts.items() if len(front) == window}


def _read_fronts(keys: Collection[str], count: int) -> dict[str, list[Front]]:
    found = dialect().fronts(
        "djobs_key",
        "key_hash, stage, id, name, state",
        f"key_hash = %s AND stage > {Stage.OUTSIDE}",
        "stage, id",
        [(count, key) for key in keys],
    )
    fronts = defaultdict(list)
    for key, *job in sorted(found):
        fronts[key].append(Front(*job))
    return dict(fronts)


def _lock(turn: Pass, fronts: Mapping[str, list[Front]]) -> dict[str, list[Row]]:
    """Each key's jobs, unless a waiting one is locked or gone: nobody may overtake that one."""
    wanted = [job.id for front in fronts.values() for job in front if job.state != "running"]
    locked = {row.id: row for row in rows.lock(wanted, wait=False) if row.stage}
    lines = {}
    for key, front in fronts.items():
        line = [locked[job.id] for job in front if job.id in locked]
        if len(_waiting(line)) < sum(job.waits for job in front):
            turn.come_back(key, rows.LOCKED_FOR)
        elif turn.knows(line[-1].name, line[-1].enqueued_at, key):
            lines[key] = line
    return lines


def _split_off_closed(turn: Pass, key: str, line: list[Row]) -> tuple[list[Row], list[Row]]:
    """Jobs in a paused or unserved queue neither hold up the key's others, nor merge with them."""
    queue_names = {row.queue_name for row in line}
    if len(queue_names) == 1:
        return line, []
    turn.come_back(key, _RECHECK_QUEUES)
    open_names = set(filter(turn.is_open, queue_names)) or queue_names
    return (
        [row for row in line if row.queue_name in open_names],
        [row for row in line if row.queue_name not in open_names],
    )


def _give_key_back(turn: Pass, holder: Row) -> bool:
    """A job that has started keeps its key until its last attempt. Says if this one gave it up."""
    if holder.started_at:
        return False
    transitions.send_on(holder, turn.now, turn.now)
    rows.save([holder], *transitions.POSITION)
    admission.release([holder])
    return True


def _give_key(turn: Pass, row: Row) -> Row:
    is_early = options_of(row.name).debounce and row.run_after > turn.now
    if is_early and not turn.hurries(row.queue_name):
        transitions.wake_at(row, row.run_after)
    else:
        transitions.send_on(row, turn.now, turn.now, holds_key=True)
    return row


def _waiting(line: Iterable[Row]) -> list[Row]:
    return [row for row in line if row.stage == Stage.WAITS_FOR_KEY and not row.merged_into_id]


def _thins(job: Front) -> bool:
    """Whether the jobs that wait for this job's key are merged or dropped."""
    options = options_of(job.name)
    return options.merges or options.once_per is not None
