"""Keeping each record's timers in step with its dates.

A timer is a scheduled job of the handler, with a "due" event. Its envelope holds the key of its
rule and the date that it was set for. Timers are only changed by whoever holds the record's lock,
so two writers never both add one. Whatever escapes this, such as raw SQL, is caught by the check
in `timer_guard` when the timer runs.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Model, QuerySet

from django_jobs.api import conf, contexts, current_job, scopes
from django_jobs.api.calls import Call
from django_jobs.db import clock
from django_jobs.db.connection import chunks
from django_jobs.engine import controls
from django_jobs.events import payloads
from django_jobs.events.handlers import Handler, renamed_keys
from django_jobs.events.moments import stamp
from django_jobs.models import Job, Step
from django_jobs.models.states import UNFINISHED
from django_jobs.serialization import payload
from django_jobs.serialization.event import Event
from django_jobs.serialization.record_hashes import record_hash
from django_jobs.store import rows
from django_jobs.utils.query_caches import uncached

# The envelope's entry.
ENTRY = "timer"


class Dated(NamedTuple):
    """A record as one `At` sees it."""

    handler: Handler
    pk: Any
    # By attname, with at least the `columns` of the handler. Empty if the record is deleted.
    values: dict[str, Any]

    @property
    def date(self) -> Any:
        return self.values.get(self.handler.rule.attname)

    @property
    def place(self) -> tuple[str, str]:
        """The record's hash and the rule's key, by which its timers are found."""
        return record_hash(self.handler.model, self.pk), self.handler.rule.key


class StoredTimer(NamedTuple):
    job_id: int
    state: str
    key: str
    stamp: str
    using: str
    scope: scopes.Scope
    # It was set under an alias of its job. Its `key` is the rule's present one all the same.
    is_renamed: bool

    @property
    def is_pending(self) -> bool:
        return self.state in UNFINISHED and self.state != "running"


def move(records: Sequence[Dated], using: str, *, may_fire_now: bool) -> list[Call]:
    """Remove the timers of locked records whose dates have changed, and return the new ones."""
    stored, captured = _find(records, using), contexts.capture(conf.get().contexts)
    remove(timer for timers in stored.values() for timer in timers)
    calls, since = [], None if may_fire_now else clock.now()
    for record in _distinct(records):
        inherited = _tenant_of(stored.get(record.place, ()))
        if call := _timer(record, using, inherited | captured, since):
            calls.append(call)
    return calls


def fill_in(records: Sequence[Dated], using: str, since: datetime) -> list[Call]:
    """Return the timers after `since` that locked records lack, and remove the outdated ones."""
    stored, calls, stale = _find(records, using), [], []
    scope = scopes.current()
    for record in records:
        timers, wanted = stored.get(record.place, []), stamp(record.date)
        stale += [timer for timer in timers if timer.stamp != wanted]
        # One that somebody has cancelled, or has run early, counts as well.
        present = [timer for timer in timers if timer.stamp == wanted]
        if not all(timer.is_renamed and timer.state == "scheduled" for timer in present):
            continue
        # A future timer is set again under its job's new name, so that the alias can be dropped.
        earliest = clock.now() if present else since
        if call := _timer(record, using, _tenant_of(timers) | scope, earliest):
            calls.append(call)
            stale += present
    remove(stale)
    return calls


def has_successor(job_id: int, record: Dated, using: str) -> bool:
    """Whether a later timer stands for the same date, which has been away and come back."""
    return any(
        timer.job_id > job_id and timer.stamp == stamp(record.date) and timer.state != "cancelled"
        for timer in _find([record], using)[record.place]
    )


def remove(timers: Iterable[StoredTimer]) -> None:
    """Delete the timers that have never started, and cancel those that wait for a retry.

    A running one is left to finish, since it may be the very job that changes the date.
    """
    locked = rows.lock([timer.job_id for timer in timers if timer.is_pending], wait=True)
    pending = [row for row in locked if row.state in UNFINISHED and row.state != "running"]
    started = {row.id for row in pending if row.starts or row.was_started}
    unstarted = [row for row in pending if row.id not in started]
    # Nothing waits for a job that is not yet due, so it needs none of the engine's follow-up.
    rows.remove([row.id for row in unstarted if row.state == "scheduled"])
    for ids in chunks(row.id for row in unstarted if row.state != "scheduled"):
        controls.delete(controls.exactly(ids))
    for ids in chunks(sorted(started - workflows_among(started))):
        controls.cancel(controls.exactly(ids))


def workflows_among(job_ids: Collection[int]) -> set[int]:
    """The timers whose handler has begun to wait. They have fired, and go on whatever the date."""
    waits = Step.objects.exclude(kind=Step.Kind.STEP).order_by().values_list("job", flat=True)
    return {job_id for ids in chunks(job_ids) for job_id in waits.filter(job__in=ids).distinct()}


def read(found: QuerySet[Any], names: Iterable[str]) -> dict[Any, dict[str, Any]]:
    """These columns of the records, by primary key."""
    names = list(names)
    values = uncached(found.order_by().values_list("pk", *names))
    return {pk: dict(zip(names, rest, strict=True)) for pk, *rest in values}


def reread(handler: Handler, pks: Sequence[Any], using: str) -> list[Dated]:
    found = read(QuerySet(handler.model, using=using).filter(pk__in=pks), columns(handler))
    return [Dated(handler, pk, found.get(pk, {})) for pk in pks]


def columns(handler: Handler) -> list[str]:
    """What a timer carries: the date, and what its job's key and limit read."""
    assert handler.job
    wanted = {handler.rule.attname, *handler.job.template_fields}
    return [f.attname for f in handler.model._meta.concrete_fields if f.attname in wanted]


def parse(job_id: int, state: str, text: str) -> StoredTimer | None:
    match payload.decode_or_empty(text):
        case [Event() as event], _, {"timer": [key, date], **envelope}:
            scope = scopes.of(envelope.get("context", {}))
            current = renamed_keys().get(key, key)
            return StoredTimer(job_id, state, current, date, event.using, scope, current != key)
    return None


def _tenant_of(timers: Iterable[StoredTimer]) -> scopes.Scope:
    """A timer stays its tenant's when a script or a scan that has no tenant replaces it."""
    return next((timer.scope for timer in timers if timer.scope), {})


def _distinct(records: Sequence[Dated]) -> Iterator[Dated]:
    """Declarations that differ only in `when` share one timer."""
    return iter({record.place: record for record in records}.values())


def _find(records: Sequence[Dated], using: str) -> dict[tuple[str, str], list[StoredTimer]]:
    """The timers of these records in any state, by `Dated.place`."""
    models: dict[tuple[str, str], type[Model]] = {r.place: r.handler.model for r in records}
    here = scopes.fingerprint(scopes.current())
    found = defaultdict(list)
    for hashes in chunks({record for record, _ in models}):
        jobs = Job.objects.filter(record_hash__in=hashes, event_action="due")
        for record, *job in jobs.values_list("record_hash", "id", "state", "payload"):
            timer = parse(*job)  # type: ignore[arg-type]
            if timer and timer.using == using and (model := models.get((str(record), timer.key))):
                # Where each tenant has tables of its own, each has a record with this key.
                theirs = scopes.of_record(scopes.fingerprint(timer.scope), model, using)
                if theirs == scopes.of_record(here, model, using):
                    found[str(record), timer.key].append(timer)
    return found


def _timer(
    record: Dated, using: str, captured: dict[str, Any], since: datetime | None
) -> Call | None:
    """None if the date calls for no timer, or its moment is not after `since`."""
    handler, rule, now = record.handler, record.handler.rule, clock.now()
    if (moment := rule.moment(record.date)) is None or (since and moment <= since):
        return None
    is_due = moment <= now
    if is_due and rule.is_too_late(record.date, now):
        return None
    data = {name: record.values[name] for name in columns(handler)}
    event = Event("due", handler.label, record.pk, data, {}, (), using)
    omitted = tuple(name for name in handler.omitted if name in data)
    # A handler that sets its own next date is no loop, unless that date is due at once.
    trail = current_job.trail.get() if is_due else ()
    entries = {ENTRY: [rule.key, stamp(record.date)]}
    assert handler.job
    call = payloads.prepare(handler.job, event, omitted, captured, trail, entries)
    call.run_after = None if is_due else moment
    return call
