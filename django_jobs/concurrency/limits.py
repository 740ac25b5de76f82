"""The second half of admission: queueing as many of a limit's jobs as it has room for.

A queued job holds nothing: it is only a candidate, and `starts` decides when it is claimed. So a
pass queues candidates in each of the limit's queues, and one that is more urgent than those already
there. A backlog, a pause or a missing worker in one queue then holds up no job elsewhere.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from django.db.models import Count, QuerySet

from django_jobs.api import registry
from django_jobs.concurrency import admission, breakers, room
from django_jobs.concurrency.admission import Pass
from django_jobs.concurrency.room import Room
from django_jobs.db import clock
from django_jobs.db.base import Line
from django_jobs.db.connection import CHUNK_ROWS
from django_jobs.db.dialects import dialect
from django_jobs.models import Job, LimitState, Timer
from django_jobs.models.states import Stage
from django_jobs.store import rows, transitions
from django_jobs.store.fairness import Rotation
from django_jobs.store.wakeups import notify_rows

# The most candidates of one limit in one queue, since every check of the limit passes over them.
MAX_QUEUED = 1000
# Seconds that a free worker has to claim an urgent job before other queues may take its room.
HEAD_START = 0.3

INDEX = "djobs_limited"
_WAITING = f"limit_hash = %s AND stage = {Stage.WAITS_FOR_LIMIT}"
IN_QUEUE = f"{_WAITING} AND queue_name = %s"
_AT_RANK = f"{IN_QUEUE} AND priority_rank = %s"


class Leader(NamedTuple):
    """The first job that waits for a limit in one queue. Its options say what the limit is."""

    limit_hash: str
    queue_name: str
    priority_rank: int
    group_hash: int
    id: int
    name: str
    enqueued_at: datetime


class Choice(NamedTuple):
    """The jobs of one limit and queue to admit, and when to look at the rest."""

    ids: Sequence[int]
    next_id: int | None = None
    wake_at: datetime | None = None
    # Whether the next pass may find more to admit.
    may_go_on: bool = False


def admit(turn: Pass, limit_hashes: Collection[str]) -> None:
    """Queue candidates for these limits, or a probe for each whose breaker has tripped.

    Each limit is decided queue by queue, from its `Leader` there. The room that running jobs leave,
    less the candidates that are queued already, says how many to choose. Nothing is locked until
    `_carry_out`.
    """
    leaders = [
        leader
        for leader in _leaders(limit_hashes)
        if turn.knows(leader.name, leader.enqueued_at, leader.limit_hash)
    ]
    limits = {leader.limit_hash: registry.options_of(leader.name).limit for leader in leaders}
    used, tripped = room.usage(limits, turn.now), breakers.tripped(limits)
    room.condense(limits, used, turn.now)
    held = [each for each in limits if used[each].held_until and not turn.hurry]
    _withdraw(turn, [*tripped, *held], [state.probe_job_id for state in tripped.values()])

    rooms, choices, probing = {}, {}, defaultdict(list)
    for leader in leaders:
        limit_hash, hurries = leader.limit_hash, turn.hurries(leader.queue_name)
        free = used[limit_hash].room(limits[limit_hash], turn.now, hurries)
        if limit_hash not in tripped:
            rooms[leader] = free
        elif free.jobs and not used[limit_hash].running:
            probing[limit_hash].append(leader)
        else:
            choices[leader] = Choice([], leader.id, free.grows_at)
    for limit_hash, same in probing.items():
        state = tripped[limit_hash]
        probe = breakers.next_probe(turn, state, [leader.queue_name for leader in same])
        # Each leader gets a `wake_at`, since one of them may be the probe and lose its own.
        for leader in same:
            ids = probe if leader is same[0] else []
            choices[leader] = Choice(ids, leader.id, breakers.next_look(state, turn.now))
    kept = {limit_hash for limit_hash in limits if used[limit_hash].has_head_start}
    left = _urgent_first(turn, _less_candidates(turn, rooms, kept))
    choices |= _choose(turn, left)
    # Candidates that fill a rate spend it for a whole period. So a group that has none among them
    # gets one in addition, and takes its turn at the claim.
    rated = {limit_hash for limit_hash, limit in limits.items() if limit and limit.rate}
    taken = [x for x in rooms if x.limit_hash in rated and rooms[x].jobs and not left[x].jobs]
    for leader, ids in _of_groups_left_out({x: rooms[x].jobs for x in taken}).items():
        choices[leader] = choices[leader]._replace(ids=ids)
    _carry_out(turn, choices)


def _candidates(limit_hashes: Collection[str]) -> QuerySet[Job]:
    """The jobs of these limits that are queued, and not claimed yet."""
    return Job.objects.filter(limit_hash__in=limit_hashes, stage=Stage.ADMITTED, claim=None)


def _withdraw(turn: Pass, closed: Collection[str], probes: Collection[int]) -> None:
    """Take back the candidates of limits that let no job start.

    Claims would otherwise refuse them a few at a time, and the jobs behind them would have to wait.
    """
    if not closed:
        return
    ids = list(_candidates(closed).exclude(pk__in=probes).values_list("id", flat=True)[:CHUNK_ROWS])
    withdrawn = [row for row in rows.lock(ids, wait=False) if row.state == "queued"]
    for row in withdrawn:
        transitions.send_on(row, turn.now, turn.now, holds_key=True)
        transitions.wake_at(row, None)
    rows.save(withdrawn, *transitions.POSITION)
    for limit_hash in closed if withdrawn else ():
        turn.come_back(limit_hash, 0)


def _leaders(limit_hashes: Collection[str]) -> list[Leader]:
    """Skips through the index from one queue of each limit to the next."""
    sql, leaders = dialect(), []
    columns = ", ".join([*Leader._fields[:-1], sql.moment("enqueued_at")])
    order = "queue_name, priority_rank, group_hash, id"
    wanted = [(1, limit_hash, "") for limit_hash in limit_hashes]
    while found := sql.fronts(INDEX, columns, f"{_WAITING} AND queue_name > %s", order, wanted):
        leaders += [Leader._make([*job, clock.read(enqueued_at)]) for *job, enqueued_at in found]
        wanted = [(1, limit_hash, queue_name) for limit_hash, queue_name, *_ in found]
    return leaders


def _less_candidates(
    turn: Pass, rooms: Mapping[Leader, Room], with_head_start: Collection[str]
) -> dict[Leader, Room]:
    """The room that is left beside the candidates that would be claimed before each leader."""
    queued: dict[str, Counter[tuple[str, int]]] = defaultdict(Counter)
    if with_room := {leader.limit_hash for leader, free in rooms.items() if free.jobs}:
        found = _candidates(with_room).values_list("limit_hash", "queue_name", "priority_rank")
        for limit_hash, queue_name, rank, count in found.annotate(Count("id")):
            queued[str(limit_hash)][queue_name, rank] = count
    left = {}
    for leader, free in rooms.items():
        ahead = 0
        for (queue_name, rank), count in queued[leader.limit_hash].items():
            if queue_name == leader.queue_name:
                ahead += count if rank <= leader.priority_rank else 0
            elif leader.limit_hash in with_head_start and rank < leader.priority_rank:
                ahead += count if turn.is_open(queue_name) else 0
        jobs, most = max(min(free.jobs, MAX_QUEUED) - ahead, 0), admission.share(rooms, MAX_QUEUED)
        left[leader] = Room(jobs, free.grows_at) if jobs <= most else Room(most, turn.now)
    return left


def _urgent_first(turn: Pass, rooms: Mapping[Leader, Room]) -> dict[Leader, Room]:
    """Give a limit's most urgent queue a head start, by leaving its rivals no room for now.

    Otherwise the worker that has just freed the room tends to claim first, whatever the priority.
    """
    left = dict(rooms)
    urgent: dict[str, Leader] = {}
    for leader in sorted((x for x in rooms if rooms[x].jobs), key=lambda x: x.priority_rank):
        first = urgent.setdefault(leader.limit_hash, leader)
        if first.priority_rank == leader.priority_rank:
            continue
        if not turn.is_open(first.queue_name):
            urgent[leader.limit_hash] = leader
        elif turn.is_raced_by(first.queue_name, leader.queue_name):
            left[leader] = Room(0, rooms[leader].grows_at)
            turn.come_back(leader.limit_hash, HEAD_START, kind=Timer.Kind.HEAD_START)
    return left


def _choose(turn: Pass, rooms: Mapping[Leader, Room]) -> dict[Leader, Choice]:
    """Choose among the jobs of each leader's priority. Lower ones wait for the next pass."""
    sql = dialect()
    with_room = {leader[:3]: leader for leader, free in rooms.items() if free.jobs}
    read = partial(sql.fronts, INDEX, "limit_hash, queue_name, priority_rank, group_hash, id")
    # One extra job is read. Its `wake_at` brings a pass back when the limit has room again.
    wanted = [(rooms[leader].jobs + 1, *line) for line, leader in with_room.items()]
    fronts = defaultdict(list)
    for *line, _, job_id in sorted(read(_AT_RANK, "group_hash, id", wanted)):
        fronts[with_room[tuple(line)]].append(job_id)
    crowded = {leader for leader, ids in fronts.items() if len(ids) > rooms[leader].jobs}
    shared = _shared_by_groups(crowded)

    choices = {}
    for leader, free in rooms.items():
        ids = fronts[leader]
        if not free.jobs:
            choices[leader] = Choice([], leader.id, free.grows_at)
        elif leader in crowded and leader not in shared:
            choices[leader] = Choice(ids[:-1], ids[-1], free.grows_at)
        else:
            ids = _in_turns(turn, leader, free.jobs) if leader in shared else ids
            choices[leader] = Choice(ids, may_go_on=True)
    return choices


def _shared_by_groups(leaders: Collection[Leader]) -> set[Leader]:
    """The leaders beside which jobs of another group wait, at the same priority."""
    where, wanted = f"{_AT_RANK} AND group_hash > %s", [(1, *leader[:4]) for leader in leaders]
    found = dialect().fronts(INDEX, "limit_hash, queue_name", where, "group_hash, id", wanted)
    lines = set(map(tuple, found))
    return {leader for leader in leaders if leader[:2] in lines}


def _of_groups_left_out(rooms: Mapping[Leader, int]) -> dict[Leader, list[int]]:
    """The first job of each group that has no candidate, so that it has its turn at the claim."""
    if not rooms:
        return {}
    admitted = _candidates({leader.limit_hash for leader in rooms})
    seated = defaultdict(set)
    for *line, group_hash in admitted.values_list(*Leader._fields[:4]).distinct():
        seated[tuple(line)].add(group_hash)
    sql, shared, firsts = dialect(), _shared_by_groups(rooms), {}
    for leader, jobs in rooms.items():
        present, most = seated[leader[:3]], min(jobs, sql.most_groups)
        # With none present, it is more urgent jobs that fill the room.
        if 0 < len(present) < most and (leader in shared or leader.group_hash not in present):
            groups = sql.groups(Line(INDEX, _AT_RANK, leader[:3]), -1, most)
            absent = [group.first_id for group in groups if group.hash not in present]
            firsts[leader] = absent[: most - len(present)]
    return firsts


def _in_turns(turn: Pass, leader: Leader, count: int) -> list[int]:
    """The next jobs of a limit that several groups share."""
    sql, line = dialect(), Line(INDEX, _AT_RANK, leader[:3])
    states = LimitState.objects.filter(pk=leader.limit_hash)
    stored = states.values_list("last_group", "horizon").first()
    rotation = Rotation(*stored or ())
    groups, each = rotation.next_turn(partial(sql.groups, line), count, sql.most_groups)
    if stored is None:
        state = LimitState(pk=leader.limit_hash, used_at=turn.now)
        LimitState.objects.bulk_create([state], ignore_conflicts=True)
    states.update(last_group=rotation.last_group, horizon=rotation.horizon, used_at=turn.now)
    wanted = [(each, *line.params, group.hash) for group in groups]
    found = sql.fronts(INDEX, "id", f"{_AT_RANK} AND group_hash = %s", "id", wanted)
    return [job_id for (job_id,) in found]


def _carry_out(turn: Pass, choices: Mapping[Leader, Choice]) -> None:
    """Lock and queue the chosen jobs, and arrange the next pass for those that stay behind."""
    wanted = {
        leader: [*choice.ids, *([choice.next_id] if choice.next_id and choice.wake_at else [])]
        for leader, choice in choices.items()
    }
    found = rows.lock({job_id for ids in wanted.values() for job_id in ids}, wait=False)
    locked = {row.id: row for row in found if row.stage == Stage.WAITS_FOR_LIMIT}
    admitted, waiting = [], []
    for leader, choice in choices.items():
        if not locked.keys() >= set(wanted[leader]):
            turn.come_back(leader.limit_hash, rows.LOCKED_FOR)
        elif choice.may_go_on:
            turn.come_back(leader.limit_hash, 0)
        admitted += [locked[job_id] for job_id in choice.ids if job_id in locked]
        row = locked.get(choice.next_id or 0)
        if row and row.id not in choice.ids and row.wake_at != choice.wake_at:
            transitions.wake_at(row, choice.wake_at)
            waiting.append(row)
    for row in admitted:
        transitions.admit(row)
    rows.save(admitted, *transitions.POSITION)
    rows.save(waiting, "wake_at")
    notify_rows(admitted)
