"""What the buttons do: checking the permission, telling the user and writing the history."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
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
from django_jobs.engine import controls
from django_jobs.models import Job
from django_jobs.models.job import RETRIABLE, UNFINISHED
from django_jobs.scheduler.declarations import UnknownScheduleError


@dataclass(frozen=True)
class Action:
    name: str
    label: Any
    permission: str
    states: frozenset[str] | None
    perform: Callable[[QuerySet[Job]], int]
    report: Any

    def suits(self, state: str) -> bool:
        return not state or self.states is None or state in self.states

    def on_each(self, request: HttpRequest, jobs: QuerySet[Job]) -> None:
        """For jobs that were picked by hand. Each gets its own entry in the history."""
        subjects = {job.pk: str(job) for job in jobs if self.suits(job.state)}
        if self.run(request, [jobs]):
            log(request, Job, subjects, self.describe(1), self._flag)

    def on_all(self, request: HttpRequest, parts: Iterable[QuerySet[Job]], which: str) -> None:
        """For any number of jobs, which share one entry."""
        if count := self.run(request, parts):
            subject = f"{self.describe(count)} {which}"
            log(request, Job, {None: subject}, subject, self._flag)

    def run(self, request: HttpRequest, parts: Iterable[QuerySet[Job]]) -> int:
        if count := sum(map(self.perform, parts)):
            messages.success(request, self.describe(count))
        else:
            text = gettext("Nothing changed: no job was in a state that allows “%s”.")
            messages.warning(request, text % self.label)
        return count

    def describe(self, count: int) -> str:
        return str(self.report % {"n": count, "count": number_format(count, force_grouping=True)})

    @property
    def _flag(self) -> int:
        return DELETION if self.name == "delete" else CHANGE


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
    None,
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
