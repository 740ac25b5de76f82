"""The `on_failure` and `on_end` jobs, which are enqueued in the transaction that ends a job.

A hook is given the Job that ended, and runs in that job's contexts. Its envelope has that job's id
under "hook_of", and under "hooks" the names of the hooks that led straight to it.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from django_jobs import logs
from django_jobs.api import registry
from django_jobs.api.calls import Call
from django_jobs.api.definitions import JobDefinition
from django_jobs.api.redaction import JobRedactor
from django_jobs.models import Job
from django_jobs.models.states import StopRequest
from django_jobs.serialization import payload
from django_jobs.store.rows import Row
from django_jobs.utils.text import one_line

logger = logging.getLogger("django_jobs")

Definition = JobDefinition[..., Any]
# Is given a job that has failed or was cancelled, and returns what to enqueue because of that.
type FollowUp = Callable[[Job], Iterable[Call]]

# For features that stand above the engine. Each is given a job's name, which this process may not
# know, and returns the follow-up for such jobs if it has one.
follow_up_finders: list[Callable[[str], FollowUp | None]] = []

# Payloads may be large, so only this many jobs are read at a time.
_AT_ONCE = 50


def calls_for(ended: Sequence[Row]) -> Iterator[Call]:
    """The hooks and follow-ups of jobs whose end has been saved."""
    hooked = {
        name: definition
        for name in {row.name for row in ended}
        if (definition := registry.find(name))
        and (definition.options.on_end or definition.options.on_failure)
    }
    ids = [
        row.id
        for row in (ended if hooked else ())
        if row.name in hooked and (row.state != "done" or hooked[row.name].options.on_end)
        # A job that is being deleted would be gone before a hook could read it.
        if row.stop_request != StopRequest.DELETE
    ]
    for job in _read(ids):
        yield from _hooks_of(job, hooked[job.name])
    for find in follow_up_finders:
        yield from _follow_ups([row for row in ended if row.state != "done"], find)


def awaited_ids() -> set[int]:
    """The jobs that a hook has yet to read, which must not be pruned."""
    names = {definition.options.on_end for definition in list(registry.definitions.values())}
    if not (names := {found.name for name in names if name and (found := registry.find(name))}):
        return set()
    states = ["scheduled", "blocked", "queued", "running", "failed"]
    texts = Job.objects.filter(state__in=states, name__in=names).values_list("payload", flat=True)
    ids = (payload.decode_or_empty(text)[2].get("hook_of") for text in texts.iterator())
    return set(filter(None, ids))


def _read(ids: Sequence[int]) -> Iterator[Job]:
    for start in range(0, len(ids), _AT_ONCE):
        yield from Job.objects.filter(pk__in=ids[start : start + _AT_ONCE]).order_by("pk")


def _hooks_of(job: Job, definition: Definition) -> Iterator[Call]:
    for option in ("on_failure", "on_end") if job.state == "failed" else ("on_end",):
        try:
            if call := _hook(job, definition, option):
                yield call
        except Exception as error:
            _complain(job, f"Its {option} job", error)


def _follow_ups(ended: Sequence[Row], find: Callable[[str], FollowUp | None]) -> Iterator[Call]:
    found = {name: follow_up for name in {r.name for r in ended} if (follow_up := find(name))}
    for job in _read([row.id for row in ended if row.name in found]):
        try:
            yield from list(found[job.name](job))
        except Exception as error:
            _complain(job, "What follows it", error)


def _hook(job: Job, definition: Definition, option: str) -> Call | None:
    if not (name := getattr(definition.options, option)):
        return None
    hook, envelope = registry.get(name), payload.decode_or_empty(job.payload)[2]
    trail, earlier_hooks = tuple(envelope.get("trail", ())), envelope.get("hooks", [])
    if hook.name in (job.name, *earlier_hooks):
        return None
    # A hook for every job, or for a failure, would loop through the jobs that it enqueues itself.
    # One that a job names for its own end may well enqueue that job again.
    if option == "on_failure" or option not in definition.given:
        if hook.name in trail:
            return None
        trail = (*trail, hook.name)
    entries = {"hook_of": job.pk, "hooks": [*earlier_hooks, hook.name]}
    call = hook.build((job,), {}, envelope.get("context", {}), trail, entries=entries)
    # The end of a job that was refused for its long trail is worth hearing of too.
    call.refusal = None
    return call


def _complain(job: Job, what: str, error: Exception) -> None:
    logger.error(
        "%s has ended. %s could not be enqueued.",
        one_line(str(job)),
        what,
        exc_info=JobRedactor(job.name, job.payload).exception(error),
        extra=logs.about(job.pk, job.name, job.queue_name, job.attempts),
    )
