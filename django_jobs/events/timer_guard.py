"""The check that a timer makes when it runs: is its declaration there, and is its date the same?"""

from datetime import timedelta
from typing import Any, NoReturn

from django.db.models import QuerySet

from django_jobs.db import clock
from django_jobs.engine.running_job import RunningJob
from django_jobs.engine.start_guards import Obsolete
from django_jobs.events import payloads, timers
from django_jobs.events.handlers import renamed_keys, timer_handlers
from django_jobs.events.moments import stamp
from django_jobs.exceptions import Snooze
from django_jobs.models.fields import to_utc
from django_jobs.models.timer_scans import TimerRules
from django_jobs.serialization.event import Event
from django_jobs.store.outcomes import DEPLOY_WINDOW

WAIT_FOR_DEPLOY = timedelta(seconds=10)


def refresh(job: RunningJob, args: list[Any]) -> list[Any]:
    """Return the event with the record as it is now, or cancel the job."""
    [stored], (key, date) = args, job.envelope[timers.ENTRY]
    has_fired = bool(job.claimed.was_started and timers.workflows_among([job.claimed.id]))
    if not (handlers := timer_handlers().get(renamed_keys().get(key, key))):
        return args if has_fired else _without_declaration(job, key)
    handler = handlers[0]
    record: QuerySet[Any] = QuerySet(handler.model, using=stored.using).filter(pk=stored.pk)
    names = [field.attname for field in handler.model._meta.concrete_fields]
    if not (found := timers.read(record, names)):
        if has_fired:
            return args
        raise Obsolete("Record deleted", "The record of this timer no longer exists.")
    [(pk, data)] = found.items()
    event = Event("due", handler.label, pk, data, {}, (), stored.using)
    if not has_fired:
        if stamp(data[handler.rule.attname]) != date:
            raise Obsolete("Date changed", "The record no longer has the date of this timer.")
        if timers.has_successor(job.claimed.id, timers.Dated(handler, pk, data), stored.using):
            raise Obsolete("Timer replaced", "The date was set again, and has a newer timer.")
        conditions = [each.rule.at.when for each in handlers]
        if not any(when is None or when(event) for when in conditions):
            raise Obsolete("Condition not met", "The timer's when= was false when it fell due.")
    job.redactor.learn(data)
    return [payloads.without(event, handler.omitted)]


def _without_declaration(job: RunningJob, key: str) -> NoReturn:
    """It has been removed, unless a deploy has brought it to other processes first."""
    rules, enqueued_at = TimerRules.objects.first(), clock.read(job.claimed.enqueued_at)
    is_known_elsewhere = rules is not None and key in rules.keys.split()
    is_new = rules is None or enqueued_at > to_utc(rules.changed_at)
    if is_known_elsewhere or (is_new and clock.now() - enqueued_at < DEPLOY_WINDOW):
        raise Snooze(WAIT_FOR_DEPLOY)
    raise Obsolete("Declaration removed", "The At() of this timer was changed or removed.")
