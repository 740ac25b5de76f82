"""The gate's first half: thinning out the jobs that wait for a key, and handing the key on."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from django_jobs.api.registry import options_of
from django_jobs.concurrency import admission, merging
from django_jobs.concurrency.admission import Front, Pass
from django_jobs.models.job import Stage
from django_jobs.store import rows, transitions
from django_jobs.store.rows import Row
from django_jobs.store.wakeups import notify_rows

# The most jobs of one key that are folded or dropped in one pass.
WINDOW = 200


def hand_on(turn: Pass, keys: Collection[str]) -> tuple[set[str], list[Row]]:
    """Give each free key to its next job. Returns the limits that those reach, and the merged."""
    fronts, cut_short = _fronts(keys)
    lines = _lock(turn, fronts)
    options = {key: options_of(line[-1].name) for key, line in lines.items()}
    merged = merging.merge([lines[key] for key in lines if options[key].merges], turn.now)
    dropped = merging.drop(turn, {k: _waiting(lines[k]) for k in lines if options[k].once_per})
    # Newer arguments may wait beyond the window.
    still_merging = cut_short & {row.key_hash for row in merged}

    moved = []
    for key, line in lines.items():
        is_free = options[key].once_per or (_waits(fronts[key][0]) and key not in still_merging)
        if is_free and (waiting := _waiting(line)):
            moved.append(_give_key(turn, waiting[0]))
    rows.save(moved, *transitions.POSITION)
    notify_rows(moved)
    return {row.limit_hash for row in moved if row.limit_hash}, merged + dropped


def _fronts(keys: Collection[str]) -> tuple[dict[str, list[Front]], set[str]]:
    """The jobs to look at for each key that has work to do, and the keys that may have more."""
    fronts = admission.at_keys(dict.fromkeys(keys, 2))
    crowded = {key for key, front in fronts.items() if len(front) > 1 and _thins(front[0])}
    window = admission.share(crowded, WINDOW)
    fronts = {key: front[:1] for key, front in fronts.items()}
    fronts |= admission.at_keys(dict.fromkeys(crowded, window))
    fronts = {key: front for key, front in fronts.items() if _waits(front[-1])}
    return fronts, {key for key, front in fronts.items() if len(front) == window}


def _lock(turn: Pass, fronts: Mapping[str, list[Front]]) -> dict[str, list[Row]]:
    """Each key's jobs, unless a waiting one is locked or gone: nobody may overtake that one."""
    wanted = [job.id for front in fronts.values() for job in front if job.state != "running"]
    locked = {row.id: row for row in rows.lock(wanted, wait=False) if row.stage}
    lines = {}
    for key, front in fronts.items():
        line = [locked[job.id] for job in front if job.id in locked]
        if len(_waiting(line)) < sum(map(_waits, front)):
            turn.call_back(key, rows.LOCKED_FOR)
        elif turn.knows(line[-1], key):
            lines[key] = line
    return lines


def _give_key(turn: Pass, row: Row) -> Row:
    is_early = options_of(row.name).debounce and row.run_after > turn.now
    if is_early and not turn.hurry(row.queue_name):
        transitions.wake_at(row, row.run_after)
    else:
        transitions.send_on(row, turn.now, turn.now, holds_key=True)
    return row


def _waiting(line: Iterable[Row]) -> list[Row]:
    return [row for row in line if row.stage == Stage.WAITS_FOR_KEY and not row.merged_into_id]


def _waits(job: Front) -> bool:
    return job.order == Stage.WAITS_FOR_KEY


def _thins(job: Front) -> bool:
    options = options_of(job.name)
    return options.merges or options.once_per is not None
