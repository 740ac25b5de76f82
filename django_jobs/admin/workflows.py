"""A workflow on its job's page: the timeline, sending a signal, and skipping a sleep."""

from contextlib import suppress
from typing import Any, NamedTuple

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_jobs.admin import display
from django_jobs.admin.base import log, may, require
from django_jobs.admin.display import JobDisplay, Value
from django_jobs.admin.filters import clean_id
from django_jobs.engine import controls
from django_jobs.exceptions import PayloadError
from django_jobs.models import Job, Signal, Step
from django_jobs.models.states import ENDED
from django_jobs.serialization import codec
from django_jobs.utils.text import did_you_mean, one_line
from django_jobs.workflows import timeline, typed

Kind, State = Step.Kind, Step.State

PERMISSION = "signal_job"
ACTIONS = ("signal", "skip_sleep")
# Children are listed for this many of the latest calls, and so many for each.
CALLS, CHILDREN = 5, 10
KEPT_SIGNALS = 10

_KINDS = {
    Kind.STEP: gettext_lazy("Step"),
    Kind.SLEEP: gettext_lazy("Sleep"),
    Kind.SIGNAL: gettext_lazy("Signal"),
    Kind.CALL: gettext_lazy("Child"),
    Kind.GATHER: gettext_lazy("Children"),
    Kind.EACH: gettext_lazy("Loop"),
}


class Line(NamedTuple):
    entry: timeline.Entry
    kind: Any
    status: str
    # The job state whose colour the status takes.
    tone: str
    is_waiting: bool
    value: Value | None
    children: list[tuple[JobDisplay, Value | None]]


def context(request: HttpRequest, row: JobDisplay, visible: QuerySet[Job]) -> dict[str, Any]:
    """For parts/timeline.html. `visible` holds the jobs that the user gets to see."""
    job = row.job
    entries = timeline.entries(job.pk)
    for entry in entries:
        # A secret that one step returned may stand inside the result of another.
        with suppress(PayloadError):
            answer = codec.loads(entry.result_json or "null", codec.unloaded)
            row.redactor.learn(answer, entry.step.name)
    latest = [entry.children for entry in entries if entry.children][-CALLS:]
    children = {
        batch.pk: _children(visible.filter(pk__in=timeline.some_children(batch, CHILDREN)), row)
        for batch in latest
    }
    lines = [_line(entry, row, children.get(entry.step.batch_id or 0, [])) for entry in entries]
    awaited = [line.entry.step for line in lines if line.is_waiting]
    may_act = may(request, PERMISSION) and job.state not in ENDED
    return {
        "timeline": lines,
        "kept_signals": list(Signal.objects.filter(job=job).defer("data_json")[:KEPT_SIGNALS]),
        "may_signal": may_act and any(line.entry.step.kind != Kind.STEP for line in lines),
        "may_skip": may_act and job.is_waiting and any(s.kind == Kind.SLEEP for s in awaited),
        "awaited_signal": next((s.name for s in awaited if s.kind == Kind.SIGNAL), ""),
    }


def post(request: HttpRequest, visible: QuerySet[Job]) -> None:
    require(request, PERMISSION)
    if "id" not in request.POST:
        raise BadRequest("Which job?")
    job = visible.filter(pk=clean_id(request.POST.get("id", ""))).first()
    try:
        if job is None or job.state in ENDED:
            raise ValueError(_("Nothing changed: the job has ended."))
        text = _skip(job) if request.POST["action"] == "skip_sleep" else _signal(request, job)
    except ValueError as error:
        messages.error(request, str(error))
    else:
        messages.success(request, text)
        log(request, Job, {job.pk: str(job)}, text)


def _skip(job: Job) -> str:
    if not controls.skip_sleep(controls.exactly([job.pk])):
        raise ValueError(_("Nothing changed: the job is not sleeping."))
    return _("Skipped the sleep.")


def _signal(request: HttpRequest, job: Job) -> str:
    awaited = typed.awaited(job.pk)
    name = typed.name(request.POST.get("signal", ""), awaited)
    if not job.signal(name, typed.data(request.POST.get("data", ""))):
        raise ValueError(_("Nothing changed: the job has ended."))
    sent = _("Sent the signal “%s”.") % one_line(name, 100)
    if name in awaited.values():
        return sent
    kept = _("It is kept until the job waits for it.")
    return f"{sent} {kept}{did_you_mean(name, awaited.values())}"


def _line(
    entry: timeline.Entry, row: JobDisplay, children: list[tuple[JobDisplay, Value | None]]
) -> Line:
    step, value = entry.step, None
    if entry.result_json == "":
        value = Value(_("This value is too large to show."))
    elif entry.result_json and entry.result_json != "null":
        value = row.stored(entry.result_json, step.name)
    is_waiting = step.state == State.WAITING and row.job.state not in ENDED
    status, tone = (_("Waiting"), "scheduled") if is_waiting else _status(entry, row.job)
    return Line(entry, _KINDS.get(step.kind, ""), status, tone, is_waiting, value, children)


def _status(entry: timeline.Entry, job: Job) -> tuple[str, str]:
    step, batch = entry.step, entry.children
    if step.state == State.UNCAUGHT and batch and batch.done == batch.total:
        return _("Done since. Retry this job to go on"), "scheduled"
    if step.state == State.DONE:
        return _("Received") if step.kind == Kind.SIGNAL else _("Done"), "done"
    if step.state in (State.FAILED, State.UNCAUGHT):
        return _("Timed out") if step.kind == Kind.SIGNAL else _("Failed"), "failed"
    if step.kind == Kind.EACH and job.state not in ENDED:
        return _("Under way"), "running"
    return _("Unfinished"), "cancelled"


def _children(jobs: QuerySet[Job], parent: JobDisplay) -> list[tuple[JobDisplay, Value | None]]:
    results = dict(jobs.values_list("id", "result_json"))
    return [
        (child, child.stored(text) if (text := results[child.job.pk]) else None)
        for child in display.load(sorted(results), parent.viewer)
    ]
