"""The gate's first half: thinning out the jobs that wait for a key, and handing the key on."""

from __future__ import annotations

from collections.abc import Collection

from django_jobs import registry
from django_jobs.models import GateTimer
from django_jobs.models.job import Stage
from django_jobs.store import folding, gate, rows, settle
from django_jobs.store.announce import announce_rows
from django_jobs.store.gate import Front, Pass
from django_jobs.store.rows import Row

# The most jobs of one key that are folded or dropped in one pass.
WINDOW = 200


def hand_on(turn: Pass, keys: Collection[str]) -> set[str]:
    """Give each free key to its next job, and return the limits that those go on to."""
    fronts, cut_short = _fronts(keys)
    wanted = [job.id for front in fronts.values() for job in front if job.state != "running"]
    locked = {row.id: row for row in rows.lock(wanted, wait=False) if row.stage}
    firsts = _firsts(turn, [key for key, front in fronts.items() if _drops(front)])

    moved, surplus = [], []
    for key, front in fronts.items():
        line = [locked[job.id] for job in front if job.id in locked]
        waiting = [row for row in line if row.stage == Stage.WAITS_FOR_KEY]
        if len(waiting) < sum(map(_waits, front)):
            turn.call_back(key, gate.LOCKED_FOR)
            continue
        if not turn.knows(waiting[0], key):
            continue
        options = registry.options_of(waiting[0].name)
        is_free, thinned = _waits(front[0]), []
        if options.once_per:
            if key not in firsts:
                firsts[key] = waiting[0].id
                turn.call_back(key, options.once_per, job_id=firsts[key])
            thinned = folding.drop(turn, key, waiting, firsts[key])
            is_free, waiting = True, [row for row in waiting if row.id == firsts[key]]
        elif options.folds:
            thinned = folding.fold(line, options, turn.now)
            waiting = [row for row in waiting if row.merged_into_id is None]
            # Newer arguments may wait beyond the window.
            is_free = is_free and not (thinned and key in cut_short)
        surplus += thinned
        if is_free and waiting:
            moved.append(_give_key(turn, waiting[0]))

    rows.save(moved, *rows.PLACE)
    announce_rows(moved)
    # This calls the gate back to their keys, for whatever waits beyond the window.
    settle.close(surplus, "cancelled", folding.MERGED)
    return {row.limit_hash for row in moved if row.limit_hash}


def _fronts(keys: Collection[str]) -> tuple[dict[str, list[Front]], set[str]]:
    """The jobs to look at for each key that has work to do, and the keys that may have more."""
    fronts = gate.at_keys(dict.fromkeys(keys, 2))
    crowded = {key for key, front in fronts.items() if len(front) > 1 and _thins(front)}
    window = gate.share(crowded, WINDOW)
    fronts = {key: front[:1] for key, front in fronts.items()}
    fronts |= gate.at_keys(dict.fromkeys(crowded, window))
    fronts = {key: front for key, front in fronts.items() if _waits(front[-1])}
    return fronts, {key for key, front in fronts.items() if len(front) == window}


def _firsts(turn: Pass, keys: list[str]) -> dict[str, int]:
    """For each `once_per` key that is shut, the job that shut it."""
    shut = GateTimer.objects.filter(gate_hash__in=keys, due_at__gt=turn.now, job_id__isnull=False)
    return dict(shut.values_list("gate_hash", "job_id")) if keys else {}


def _give_key(turn: Pass, row: Row) -> Row:
    is_debounced = registry.options_of(row.name).debounce is not None
    if is_debounced and row.run_after > turn.now and not turn.hurry(row.queue_name):
        row.wake_at = row.run_after
    else:
        row.place(turn.now, turn.now, holds_key=True)
    return row


def _waits(job: Front) -> bool:
    return job.order == Stage.WAITS_FOR_KEY


def _drops(front: list[Front]) -> bool:
    return registry.options_of(front[0].name).once_per is not None


def _thins(front: list[Front]) -> bool:
    return registry.options_of(front[0].name).folds or _drops(front)
