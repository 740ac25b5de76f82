"""Breakers: stopping a limit's jobs while all of them fail, and finding out when that is over.

A breaker counts failed attempts in a row, and trips at its number. From then on admission queues
one job at a time as a probe, and a failure uses no attempt. Any success resets it.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

from django_jobs.api import registry
from django_jobs.api.limits import Limit
from django_jobs.concurrency import names
from django_jobs.concurrency.admission import Pass
from django_jobs.db import clock
from django_jobs.db.connection import current
from django_jobs.models import Alert, Job, LimitState, Timer
from django_jobs.models.fields import to_utc
from django_jobs.models.states import Stage
from django_jobs.store import rows
from django_jobs.store.outcomes import Kind, Report
from django_jobs.store.rows import Row
from django_jobs.store.wakeups import notify
from django_jobs.utils.text import one_line, printable

logger = logging.getLogger("django_jobs")

# Seconds until the first probe. The wait doubles after each, up to the longest.
FIRST_WAIT = 10
LONGEST_WAIT = 300
# The cause of a breaker's alert.
TRIPPED = "tripped_breaker"

_RESET = {"failures": 0, "tripped_at": None, "probes": 0, "probe_job_id": 0, "probe_at": None}


def tripped(limits: Mapping[str, Limit | None]) -> dict[str, LimitState]:
    """The states of those of the limits whose breaker has tripped."""
    if not (wanted := [each for each, limit in limits.items() if limit and limit.breaker]):
        return {}
    states = {s.pk: s for s in LimitState.objects.filter(pk__in=wanted) if s.tripped_at}
    for state in states.values():
        state.probe_at = to_utc(state.probe_at)
    return states


def next_probe(turn: Pass, state: LimitState, queue_names: Sequence[str]) -> list[int]:
    """If a probe is due, choose it from these queues' waiting jobs. Returns its id, or nothing."""
    hurried = list(filter(turn.hurries, queue_names))
    if turn.hurry and hurried and state.pk not in turn.hurry.probed:
        turn.hurry.probed.add(state.pk)
        queue_names = hurried
    elif state.probe_at > turn.now:
        return []
    line = Job.objects.filter(limit_hash=state.pk, stage=Stage.WAITS_FOR_LIMIT)
    line = line.filter(queue_name__in=list(filter(turn.is_open, queue_names)))
    waiting = line.order_by("id").values_list("id", flat=True)
    # A job with one attempt never starts twice, so a failed probe would be the end of it.
    once = [n for n, known in list(registry.definitions.items()) if known.options.max_attempts == 1]
    for choice in (waiting.exclude(name__in=once), waiting):
        if job_id := choice.filter(id__gt=state.probe_job_id).first() or choice.first():
            state.probes, state.probe_job_id = state.probes + 1, job_id
            state.probe_at = _next_probe_at(state, turn.now)
            state.save(update_fields=["probes", "probe_job_id", "probe_at"])
            return [job_id]
    return []


def next_look(state: LimitState, now: datetime) -> datetime:
    """When to look for a probe again. One that is overdue waits for a queue to open."""
    due: datetime = state.probe_at
    return due if due > now else now + timedelta(seconds=FIRST_WAIT)


def count(attempts: Sequence[tuple[Row, Report]]) -> set[int]:
    """Count these ended attempts of locked jobs towards their breakers.

    Returns the ids of the jobs that failed behind a tripped breaker, and are not to be charged.
    """
    counted = [
        (row, report, limit.breaker)
        for row, report in sorted(attempts, key=lambda attempt: attempt[1].ended)
        if row.limit_hash and (report.outcome.kind is Kind.DONE or _is_failure(report))
        if (limit := registry.options_of(row.name).limit) and limit.breaker
    ]
    if not counted:
        return set()
    now, free = clock.now(), set()
    failing = {str(row.limit_hash) for row, report, _ in counted if _is_failure(report)}
    states = _lock({str(row.limit_hash) for row, _, _ in counted}, failing, now)
    for row, report, most in counted:
        if (state := states.get(str(row.limit_hash))) is None:
            continue
        if not _is_failure(report):
            if state.tripped_at:
                _log(
                    logging.INFO, f'The breaker of the limit "{state.name}" lets its jobs go again.'
                )
                Timer.objects.create(subject=state.pk, due_at=now)
            for field, value in _RESET.items():
                setattr(state, field, value)
            continue
        state.failures, state.last_error = state.failures + 1, report.outcome.error
        if state.tripped_at:
            if registry.options_of(row.name).max_attempts > 1 and not row.stop_request:
                free.add(row.id)
            state.probe_at = _next_probe_at(state, now)
        elif state.failures >= most:
            _trip(state, row, now)
    for state in states.values():
        state.used_at = now
        state.save(force_update=True)
    return free


def reset(limit_hash: str) -> bool:
    """Let a limit's jobs go again. Returns False if its breaker had not tripped."""
    if not LimitState.objects.filter(pk=limit_hash).exclude(tripped_at=None).update(**_RESET):
        return False
    Timer.objects.create(subject=limit_hash, due_at=clock.now())
    waiting = Job.objects.filter(limit_hash=limit_hash, stage=Stage.WAITS_FOR_LIMIT)
    notify(dict.fromkeys(waiting.values_list("queue_name", flat=True)[:1], 0))
    return True


def _is_failure(report: Report) -> bool:
    """A lost worker, which reports no start, says nothing about the service behind the limit."""
    return report.outcome.kind in (Kind.ERROR, Kind.CRASH) and bool(report.started)


def _lock(wanted: Collection[str], failing: set[str], now: datetime) -> dict[str, LimitState]:
    """Lock the states that will change. While all is well, a success only costs a read."""
    failures = dict(LimitState.objects.filter(pk__in=wanted).values_list("pk", "failures"))
    missing = [LimitState(pk=each, used_at=now) for each in sorted(failing - failures.keys())]
    LimitState.objects.bulk_create(missing, ignore_conflicts=True)
    changing = failing | {each for each, number in failures.items() if number}
    locked = LimitState.objects.filter(pk__in=changing).order_by("pk").select_for_update()
    return {state.pk: state for state in locked}


def _next_probe_at(state: LimitState, now: datetime) -> datetime:
    return now + timedelta(seconds=min(FIRST_WAIT * 2 ** min(state.probes, 10), LONGEST_WAIT))


def _log(level: int, message: str) -> None:
    current().on_commit(lambda: logger.log(level, "%s", message))


def _trip(state: LimitState, row: Row, now: datetime) -> None:
    [(text,)] = rows.select("payload", [row.id])
    state.name = one_line(names.of_limit(row.name, text), 255)
    state.tripped_at, state.probe_at = now, _next_probe_at(state, now)
    message = (
        f'The breaker of the limit "{state.name}" has tripped after {state.failures} failures.\n'
        f"Its jobs wait, and go on when a probe succeeds. The last error, of {row.name} #{row.id}: "
        f"{one_line(state.last_error)}"
    )
    error = printable(message, 1000)
    _log(logging.WARNING, message.partition("\n")[0])
    Alert.objects.create(
        name=state.name, cause=TRIPPED, error=error, created_at=now, signalled_at=now
    )
