"""What the buttons do: checking the permission, telling the user and writing the history."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.contrib.admin.models import CHANGE, DELETION
from django.core.exceptions import BadRequest
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django.utils.formats import number_format
from django.utils.translation import gettext, ngettext_lazy
from django.utils.translation import gettext_lazy as _

from django_jobs.admin.base import log, may, require
from django_jobs.admin.selection import Part
from django_jobs.db.connection import chunks
from django_jobs.engine import controls
from django_jobs.models import Job, State
from django_jobs.models.states import RETRIABLE, UNFINISHED, WAITS
from django_jobs.monitoring import waits
from django_jobs.scheduler.declarations import UnknownScheduleError
from django_jobs.store import rows


@dataclass(frozen=True)
class Action:
    name: str
    label: Any
    permission: str
    states: frozenset[str]
    perform: Callable[[QuerySet[Job]], int]
    report: Any

    def permitted(self, request: HttpRequest, jobs: QuerySet[Job]) -> QuerySet[Job]:
        """Running a workflow now skips its sleep, which takes a permission of its own."""
        if self is RUN_NOW and not may(request, "signal_job"):
            return jobs.exclude(reason__in=WAITS)
        return jobs

    def swept(self, jobs: QuerySet[Job]) -> QuerySet[Job]:
        """The jobs that an action on everything applies to.

        "Run now" leaves out timers and workflows, which wait on purpose.
        """
        if self is RUN_NOW:
            return jobs.exclude(reason__in=WAITS).exclude(event_action="due", started_at=None)
        return jobs

    def suits(self, state: str) -> bool:
        return not state or state in self.states

    def on_each(self, request: HttpRequest, jobs: QuerySet[Job]) -> None:
        """For jobs that were picked by hand. Each gets its own entry in the history."""
        picked = [job for job in self.permitted(request, jobs) if self.suits(job.state)]
        if self.run(request, [Part([job.pk for job in picked], self.states)]):
            subjects = {job.pk: f"{self.label}: {job}" for job in picked}
            log(request, Job, subjects, self.describe(1), self._flag)

    def on_all(self, request: HttpRequest, parts: Iterable[Part], which: str) -> None:
        """For any number of jobs, which share one entry."""
        if count := self.run(request, parts):
            subject = f"{self.describe(count)} {which}"
            log(request, Job, {None: subject}, subject, self._flag)

    def run(self, request: HttpRequest, parts: Iterable[Part]) -> int:
        """Act on the jobs that are still in their part's states, and tell the user."""
        count = stopping = 0
        unchanged: list[int] = []
        for part in parts:
            for chunk in chunks(part.ids):
                ids = [pk for pk, state in rows.select("id, state", chunk) if state in part.states]
                # A job may have begun a workflow's sleep since it was chosen.
                if self is RUN_NOW:
                    allowed = self.permitted(request, Job.objects.filter(pk__in=ids))
                    ids = list(allowed.values_list("pk", flat=True))
                if self is CANCEL:
                    changed = controls.cancel(controls.exactly(ids), part.states & self.states)
                    if "running" in part.states:
                        stopping += min(changed, len(ids) - _count_in("cancelled", ids))
                else:
                    changed = self.perform(controls.exactly(ids))
                count, unchanged = count + changed, unchanged if changed else ids
        self.tell(request, count, stopping, unchanged)
        return count

    def tell(
        self, request: HttpRequest, count: int, stopping: int = 0, unchanged: Sequence[int] = ()
    ) -> None:
        """`stopping` of the `count` jobs were running, and may finish before they stop."""
        if count > stopping:
            messages.success(request, self.describe(count - stopping))
        if stopping:
            messages.success(request, _with_count(_ASKED_TO_STOP, stopping))
        if count:
            return
        first = Job.objects.filter(pk__in=unchanged[:1]).only(*waits.CHAIN_FIELDS).first()
        if self is RETRY and first and (link := waits.stopped_link(first)):
            text = gettext("Nothing changed: its chain stopped earlier. Retry %s instead.")
            messages.warning(request, text % link)
        else:
            text = gettext("Nothing changed: no job was in a state that allows “%s”.")
            messages.warning(request, text % self.label)

    def describe(self, count: int) -> str:
        return _with_count(self.report, count)

    @property
    def _flag(self) -> int:
        return DELETION if self.name == "delete" else CHANGE


_ASKED_TO_STOP = ngettext_lazy(
    "Asked %(count)s running job to stop. It may finish first.",
    "Asked %(count)s running jobs to stop. They may finish first.",
    "n",
)
RETRY = Action(
    "retry",
    _("Retry"),
    "retry_job",
    RETRIABLE,
    controls.retry,
    ngettext_lazy("Retried %(count)s job.", "Retried %(count)s jobs.", "n"),
)
RUN_NOW = Action(
    "run_now",
    _("Run now"),
    "retry_job",
    frozenset({"scheduled"}),
    controls.run_now,
    ngettext_lazy("Made %(count)s job due now.", "Made %(count)s jobs due now.", "n"),
)
CANCEL = Action(
    "cancel",
    _("Cancel"),
    "cancel_job",
    UNFINISHED,
    controls.cancel,
    ngettext_lazy("Cancelled %(count)s job.", "Cancelled %(count)s jobs.", "n"),
)
DELETE = Action(
    "delete",
    _("Delete"),
    "delete_job",
    frozenset(State.values),
    controls.delete,
    ngettext_lazy("Deleted %(count)s job.", "Deleted %(count)s jobs.", "n"),
)
ACTIONS = (RETRY, RUN_NOW, CANCEL, DELETE)


def offered(request: HttpRequest, state: str) -> list[Action]:
    return [action for action in ACTIONS if action.suits(state) and may(request, action.permission)]


def requested(request: HttpRequest, among: Iterable[Action] = ACTIONS) -> Action:
    for action in among:
        if action.name == request.POST.get("action"):
            require(request, action.permission)
            return action
    raise BadRequest("This page has no such action.")


def on_named(
    request: HttpRequest,
    model: type[Model],
    name: str,
    among: Mapping[str, tuple[str, Callable[[str], object], Any]],
) -> None:
    """For a queue or a schedule. Each action has a permission, a function and a report."""
    if (action := request.POST.get("action", "")) not in among:
        raise BadRequest("This page has no such action.")
    permission, perform, report = among[action]
    require(request, permission)
    try:
        changed = perform(name)
    except (UnknownScheduleError, ValueError) as error:
        messages.error(request, str(error))
        return
    if changed is not False:
        log(request, model, {name: report % name}, report % name)
    messages.success(request, report % name)


def _with_count(text: Any, count: int) -> str:
    return str(text % {"n": count, "count": number_format(count, force_grouping=True)})


def _count_in(state: str, ids: list[int]) -> int:
    return rows.select("state", ids).count((state,))
