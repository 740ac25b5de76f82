"""Stored schedules: writing a definition into a row, and reading it back as a `Declaration`.

The row keeps the job's name and payload. Its queue, key and limit are worked out again for each
run, because a schedule outlives many deploys.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from django_jobs.api import conf, contexts, registry, scopes
from django_jobs.api.calls import Call
from django_jobs.api.definitions import JobDefinition
from django_jobs.db import clock
from django_jobs.db.connection import write_transaction
from django_jobs.db.errors import is_lock_error, is_outage
from django_jobs.exceptions import PayloadError
from django_jobs.models import Schedule
from django_jobs.scheduler import commands, declarations, storage, timing
from django_jobs.scheduler.declarations import Declaration
from django_jobs.serialization import codec, payload
from django_jobs.utils.text import one_line

_LONGEST_CRON = 500


@dataclass(frozen=True, kw_only=True)
class StoredDeclaration(Declaration):
    row: Schedule

    def call(self, due: datetime) -> Call:
        """The run. If it cannot be built it is stored all the same, to fail where people see it."""
        row, entries = self.row, self.entries(due)
        args, kwargs, envelope = payload.decode_or_empty(row.payload or "")
        refusal = None
        try:
            return _rebuild(row, entries)
        except PayloadError as error:
            refusal = ("Unreadable payload", str(error))
        except TypeError, LookupError:
            # A worker will name the missing record, or wait for a deploy that knows the job.
            pass
        except Exception as error:
            if is_outage(error) or is_lock_error(error):
                raise
            refusal = ("Bad schedule", one_line(f"{type(error).__name__}: {error}", 1000))
        options = registry.options_of(row.job_name)
        return Call(
            row.job_name,
            row.queue_name or options.queue_name,
            -(options.priority if row.priority is None else row.priority),
            payload.encode(args, kwargs, envelope | entries),
            record_hash=row.record_hash,
            scope_hash=scopes.hash_of(scopes.of_payload(row.payload or "")),
            refusal=refusal,
        )


def declaration_of(row: Schedule) -> StoredDeclaration:
    zone = row.timezone or settings.TIME_ZONE
    return StoredDeclaration(
        name=row.name,
        timing=_timing(row.cron or None, row.daily_at or None, row.every, zone),
        runs=row.job_name,
        catch_up=row.catch_up,
        overlap=row.overlap,
        row=row,
    )


def store(
    name: object, job: object, times: Mapping[str, Any], catch_up: object, overlap: object
) -> Schedule:
    """`Schedule.objects.set()`."""
    key = clean_name(name)
    columns = _job_columns(job) | time_columns(times) | _policy_columns(catch_up, overlap)
    with write_transaction():
        now = clock.now()
        row = storage.lock_or_create(key, now)
        if not row.job_name:
            # The row is new, or was left by a schedule that has been removed from the code.
            row = Schedule(pk=row.pk, name=key, next_run_at=now)
        elif len({_scope(row.payload), _scope(columns["payload"])} - {""}) > 1:
            raise ValidationError(_("Another schedule has this name."), code="name")
        if row.orphaned_at and _arguments(row.payload) != _arguments(columns["payload"]):
            row.paused, row.orphaned_at, row.rule = False, None, ""
        for column, value in columns.items():
            setattr(row, column, value)
        declaration = declaration_of(row)
        row.next_run_at, row.rule = declaration.next_run(row, now), declaration.rule
        row.save(force_update=True)
        row.refresh_from_db()
    return row


def clean_name(value: object) -> str:
    try:
        name = declarations.clean_name(value)
    except ValueError:
        message = _("Enter a name of up to 200 letters, digits and _.:-, like “weekly-report”.")
        raise ValidationError(message, code="name") from None
    if name in declarations.declared or name.startswith(declarations.HOUSEKEEPING):
        raise ValidationError(_("The name “%s” is reserved.") % name, code="name")
    return name


def time_columns(times: Mapping[str, Any]) -> dict[str, Any]:
    """The columns for cron, daily_at, every and timezone."""
    given = {name: value for name, value in times.items() if _is_given(value)}
    columns: dict[str, Any] = {"cron": "", "daily_at": "", "every": None, "timezone": ""}
    if len(given.keys() - {"timezone"}) != 1:
        message = _("Give one of a cron expression, a time of day and an interval.")
        raise ValidationError(message, code="times")
    zone = timing.zone_of(settings.TIME_ZONE)
    if (value := given.get("timezone")) is not None:
        with _refusing("timezone", _("“%s” is not a time zone."), value, timing.zone_hint):
            zone = timing.zone_of(value)
        columns["timezone"] = zone.key
    if (value := given.get("cron")) is not None:
        with _refusing("cron", _("“%s” is not a valid schedule."), value):
            columns["cron"] = timing.Cron(value, zone).typed
            if len(columns["cron"]) > _LONGEST_CRON:
                raise timing.CronError(value, _("it is too long"))
    elif (value := given.get("daily_at")) is not None:
        with _refusing("daily_at", _("“%s” is not a time of day, like 08:30 or 2:30 pm."), value):
            columns["daily_at"] = f"{timing.time_of_day(value, 'daily_at'):%H:%M}"
    else:
        value = given["every"]
        with _refusing("every", _("“%s” is not an interval from 1 second to 100 years."), value):
            columns["every"] = timing.Every(_seconds(value)).period.total_seconds()
    return columns


def named_arguments(row: Schedule) -> dict[str, Any]:
    """With placeholders for records. Empty if the job is gone or no longer takes them."""
    with suppress(TypeError, LookupError):
        return registry.get(row.job_name).named(*_arguments(row.payload))
    return {}


@contextmanager
def contexts_of(row: Schedule) -> Iterator[None]:
    """The project's own contexts, such as the tenant, in which the row's records can be read."""
    captured = contexts.loaded(payload.decode_or_empty(row.payload or "")[2].get("context", {}))
    with contexts.restore(conf.get().own_contexts, captured):
        yield


def build(
    definition: JobDefinition[..., Any], args: Any, kwargs: dict[str, Any], envelope: dict[str, Any]
) -> Call:
    """A call that has a stored payload's envelope, with its contexts and its meta."""
    entries = dict(envelope)
    return definition.build(tuple(args), kwargs, entries.pop("context", {}), entries=entries)


@contextmanager
def _refusing(code: str, message: str, value: object, hint: Any = None) -> Iterator[None]:
    """Replace an error that speaks to a programmer with one for the person who typed the value."""
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        text = message % one_line(str(value), 80)
        if isinstance(error, timing.CronError):
            text += f" {error.reason[0].upper()}{error.reason[1:]}."
        raise ValidationError(text + (hint(value) if hint else ""), code=code) from None


def _seconds(every: object) -> object:
    """A form gives an interval as text: a number of seconds, or an amount and its unit."""
    return (timing.interval(every) or float(every)) if isinstance(every, str) else every


def _is_given(value: object) -> bool:
    """A form's empty text counts as None."""
    return value is not None and bool(str(value).strip())


def _job_columns(job: object) -> dict[str, Any]:
    try:
        target = registry.get(job) if isinstance(job, str) else job
        call = target.prepare() if isinstance(target, JobDefinition) else target
        if not isinstance(call, Call):
            raise TypeError("A schedule takes a job, its name or its prepare(...).")
        definition = registry.get(call.name)
        if commands.is_command(definition):
            raise TypeError("A stored schedule cannot run a command.")
        if call.run_after is not None:
            raise TypeError("A schedule decides when its job runs, so it takes no run_after.")
    except (LookupError, TypeError, ValueError) as error:
        raise ValidationError(str(error), code="job") from None
    args, kwargs, envelope = payload.decode(call.payload)
    # The handlers that led to `set()` are no cause of the runs.
    envelope.pop("trail", None)
    options, priority = definition.options, -call.priority_rank
    return {
        "job_name": call.name,
        "payload": payload.encode(args, kwargs, envelope),
        "record_hash": call.record_hash,
        "queue_name": None if call.queue_name == options.queue_name else call.queue_name,
        "priority": None if priority == options.priority else priority,
    }


def _policy_columns(catch_up: object, overlap: object) -> dict[str, Any]:
    with _refusing("catch_up", _("“%s” is not one of once, skip and all."), catch_up):
        policy = declarations.clean_catch_up(catch_up if _is_given(catch_up) else "once")
    with _refusing("overlap", _("“%s” is neither true nor false."), overlap):
        # A browser sends "on" for a ticked checkbox.
        is_on = overlap == "on" or (_is_given(overlap) and declarations.clean_overlap(overlap))
    return {"catch_up": policy, "overlap": is_on}


@lru_cache(1000)
def _timing(
    cron: str | None, daily_at: str | None, every: float | None, zone: str
) -> timing.Timing:
    """Schedules with the same times share a timing, which remembers its answers."""
    try:
        return timing.parse(cron, daily_at, every, zone)
    except (TypeError, ValueError) as error:
        return timing.Unreadable(str(error))


def _rebuild(row: Schedule, entries: dict[str, Any]) -> Call:
    definition = registry.get(row.job_name)
    if row.queue_name or row.priority is not None:
        definition = definition.using(queue_name=row.queue_name, priority=row.priority)
    text = row.payload or ""
    args, kwargs, envelope = payload.decode(text)
    if definition.template_fields and payload.has_records(text):
        # A key or a limit may read a record's fields. The savepoint contains a failed query.
        with write_transaction(), contexts_of(row):
            args, kwargs, _envelope = payload.decode(text, codec.Reference.load)
    call = build(definition, args, kwargs, envelope | entries)
    call.record_hash = row.record_hash
    return call


def _arguments(text: str | None) -> tuple[Any, ...]:
    return payload.decode_or_empty(text or "")[:2]


def _scope(text: str | None) -> str:
    """Stands for the tenant of a stored payload, and is empty if it has none."""
    return scopes.fingerprint(scopes.of_payload(text or ""))
