"""The gate, which lets a blocked job through when its key is free and its limit has room.

Who holds what is read from the job rows, so nothing can stay locked after its job. Only
`waking.advance` opens the gate, and only one process at a time is in there. Everyone else who
changes something leaves a `wake_at` or a timer, which calls the gate after their commit.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Count, Min

from django_jobs import registry
from django_jobs.limits import Limit
from django_jobs.models import GateTimer, Job
from django_jobs.models.fields import to_utc
from django_jobs.models.job import Stage
from django_jobs.store import clock, folding, rows, settle
from django_jobs.store.announce import announce, announce_rows
from django_jobs.store.connection import CHUNK_ROWS
from django_jobs.store.outcomes import DEPLOY_WINDOW
from django_jobs.store.rows import Row

# How many of one key's waiting jobs are folded or dropped in one pass.
WINDOW = 200
# A claimed job starts within this time, or not at all.
START_SLACK = timedelta(seconds=0.5)


class Front(NamedTuple):
    """A job near the front of a key or a limit, read without a lock. They sort in their order."""

    order: int
    id: int
    name: str
    state: str


def leave(left: Sequence[Row], ran: Sequence[Row] = ()) -> None:
    """Call the gate to what these jobs held or waited for. Those that `ran` count for a rate."""
    if not left:
        return
    now = clock.now()
    gates = {gate for row in left for gate in (row.key_hash, row.limit_hash) if gate}
    timers = [GateTimer(gate_hash=gate, due_at=now) for gate in gates]
    for row in ran:
        limit = registry.options_of(row.name).limit
        if row.limit_hash and limit and limit.rate:
            due = min(now, (row.started_at or now) + START_SLACK) + timedelta(seconds=limit.period)
            timers.append(GateTimer(gate_hash=row.limit_hash, due_at=due, job_id=row.id))
    GateTimer.objects.bulk_create(timers)
    announce({row.queue_name: 0 for row in left})


class Gate:
    """One pass over some keys and limits."""

    def __init__(self, now: datetime, hurry: Callable[[str], bool]) -> None:
        self.now = now
        # For a queue, whether to ignore debouncing and rates.
        self.hurry = hurry
        self.timers: list[GateTimer] = []

    def open(self, keys: Collection[str], limits: set[str]) -> None:
        if keys:
            limits = limits | self._open_keys(keys)
        if limits:
            self._open_limits(limits)
        GateTimer.objects.bulk_create(self.timers)

    def _open_keys(self, keys: Collection[str]) -> set[str]:
        fronts = _at_keys(dict.fromkeys(keys, 2))
        crowded = [key for key, front in fronts.items() if len(front) > 1 and _thins(front[0].name)]
        fronts |= _at_keys(dict.fromkeys(crowded, WINDOW))
        # Where nobody waits there is nothing to do. With nothing to fold, only the first counts.
        fronts = {
            key: front if _thins(front[0].name) else front[:1]
            for key, front in fronts.items()
            if front[-1 if _thins(front[0].name) else 0].order == Stage.WAITS_FOR_KEY
        }
        wanted = [job.id for front in fronts.values() for job in front if job.state != "running"]
        locked = {row.id: row for row in rows.lock(wanted, wait=False)}
        shut = GateTimer.objects.filter(gate_hash__in=fronts, due_at__gt=self.now, job_id__gt=0)
        once = any(registry.options_of(front[0].name).once_per for front in fronts.values())
        firsts = dict(shut.values_list("gate_hash", "job_id")) if once else {}

        moved: list[Row] = []
        thinner = folding.Thinner(self.now)
        for key, front in fronts.items():
            held = front[0].order != Stage.WAITS_FOR_KEY
            line = [locked[job.id] for job in front if job.id in locked and locked[job.id].stage]
            waiting = [row for row in line if row.stage == Stage.WAITS_FOR_KEY]
            if len(waiting) < sum(job.order == Stage.WAITS_FOR_KEY for job in front):
                self._call_back(key, 0.1)
            elif self._is_known(waiting[0], key):
                options = registry.options_of(waiting[0].name)
                if options.once_per:
                    held, waiting = False, self._once(key, waiting, firsts.get(key), thinner)
                elif options.folds:
                    waiting = [
                        r for r in thinner.fold(line, options) if r.stage == Stage.WAITS_FOR_KEY
                    ]
                if len(front) == WINDOW and len(waiting) < WINDOW // 2 and not options.once_per:
                    self._call_back(key, 0)
                elif waiting and not held:
                    moved.append(self._hand_key_to(waiting[0]))
        thinner.save()
        rows.save(moved, *rows.PLACE)
        announce_rows(moved)
        # Their timers bring the gate back for whatever waits beyond the window.
        settle.close(thinner.surplus, "cancelled", folding.MERGED)
        return {row.limit_hash for row in moved if row.limit_hash}

    def _once(
        self, key: str, waiting: list[Row], first_id: int | None, thinner: folding.Thinner
    ) -> list[Row]:
        if first_id is None:
            first_id = waiting[0].id
            self._call_back(key, registry.options_of(waiting[0].name).once_per or 0, first_id)
        if not thinner.drop([row for row in waiting if row.id != first_id], first_id):
            self._call_back(key, 0.1)
        return [row for row in waiting if row.id == first_id]

    def _hand_key_to(self, row: Row) -> Row:
        if row.run_after > self.now and _is_debounced(row) and not self.hurry(row.queue_name):
            row.wake_at = row.run_after
        else:
            row.place(self.now, self.now, holds_key=True)
        return row

    def _open_limits(self, gates: Collection[str]) -> None:
        firsts = {gate: front[0] for gate, front in _at_limits(dict.fromkeys(gates, 1)).items()}
        if not firsts:
            return
        # In this order, a job that ends between the two reads is counted twice and not missed.
        through = defaultdict(list)
        inside = Job.objects.filter(limit_hash__in=firsts, stage=Stage.THROUGH)
        for gate, state, started_at in inside.values_list("limit_hash", "state", "started_at"):
            through[gate].append(to_utc(started_at) if state == "running" else None)
        counted = GateTimer.objects.filter(gate_hash__in=firsts, due_at__gt=self.now, job_id__gt=0)
        totals = counted.values_list("gate_hash").annotate(Count("id"), Min("due_at"))
        spent = {gate: (count, to_utc(soonest)) for gate, count, soonest in totals}
        leaders = {row.id: row for row in rows.lock([j.id for j in firsts.values()], wait=False)}

        room, wakes = {}, {}
        for gate, first in firsts.items():
            leader = leaders.get(first.id)
            if leader is None:
                self._call_back(gate, 0.1)
            elif self._is_known(leader, gate):
                limit, hurried = (
                    registry.options_of(first.name).limit,
                    self.hurry(leader.queue_name),
                )
                room[gate], wakes[gate] = self._room(limit, through[gate], spent.get(gate), hurried)
        # One more than fits, to carry the time at which the rate has room again.
        self._let_through(_at_limits({gate: n + 1 for gate, n in room.items()}), room, wakes)

    def _room(
        self,
        limit: Limit | None,
        through: list[datetime | None],
        spent: tuple[int, datetime] | None,
        hurried: bool,
    ) -> tuple[int, datetime | None]:
        """How many may pass now, and when to look again even if no job ends."""
        room, wake_at = CHUNK_ROWS, self.now
        if limit and limit.rate and not hurried:
            # A queued job could start at any moment, so it counts as starting now.
            span = timedelta(seconds=limit.period) + START_SLACK
            ends = [(started or self.now) + span for started in through]
            ends = [end for end in ends if end > self.now]
            count, soonest = spent or (0, self.now + span)
            if (free := limit.starts - count - len(ends)) < room:
                room, wake_at = free, min([soonest, *ends])
        if limit and limit.concurrency and limit.concurrency - len(through) <= room:
            return max(limit.concurrency - len(through), 0), None
        return max(room, 0), wake_at

    def _let_through(
        self,
        fronts: Mapping[str, list[Front]],
        room: Mapping[str, int],
        wakes: Mapping[str, datetime | None],
    ) -> None:
        ids = [job.id for front in fronts.values() for job in front]
        locked = {r.id: r for r in rows.lock(ids, wait=False) if r.stage == Stage.WAITS_FOR_LIMIT}
        passed, next_up = [], []
        for gate, front in fronts.items():
            line = [locked[job.id] for job in front if job.id in locked]
            if len(line) < len(front):
                self._call_back(gate, 0.1)
            passed += line[: room[gate]]
            for row in line[room[gate] :]:
                if row.wake_at != wakes[gate]:
                    row.wake_at = wakes[gate]
                    next_up.append(row)
        for row in passed:
            row.state, row.stage, row.wake_at = "queued", Stage.THROUGH, None
        rows.save(passed, *rows.PLACE)
        rows.save(next_up, "wake_at")
        announce_rows(passed)

    def _is_known(self, row: Row, gate: str) -> bool:
        """During a deploy, leave a new job to a worker that knows its options."""
        if registry.find(row.name) or self.now - row.enqueued_at >= DEPLOY_WINDOW:
            return True
        self._call_back(gate, 5)
        return False

    def _call_back(self, gate: str, delay: float, job_id: int | None = None) -> None:
        due = self.now + timedelta(seconds=delay)
        self.timers.append(GateTimer(gate_hash=gate, due_at=due, job_id=job_id))


def _thins(name: str) -> bool:
    options = registry.options_of(name)
    return options.folds or options.once_per is not None


def _is_debounced(row: Row) -> bool:
    return registry.options_of(row.name).debounce is not None


def _at_keys(counts: Mapping[str, int]) -> dict[str, list[Front]]:
    return _fronts("key_hash", f"stage > {Stage.OUTSIDE}", "stage, id", counts)


def _at_limits(counts: Mapping[str, int]) -> dict[str, list[Front]]:
    return _fronts("limit_hash", f"stage = {Stage.WAITS_FOR_LIMIT}", "priority_rank, id", counts)


def _fronts(
    column: str, where: str, order: str, counts: Mapping[str, int]
) -> dict[str, list[Front]]:
    fronts = defaultdict(list)
    for gate, *job in sorted(rows.dialect().fronts(column, where, order, counts) if counts else ()):
        fronts[gate].append(Front(*job))
    return dict(fronts)
