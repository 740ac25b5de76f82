"""Asking before an action that is hard to undo, with the number of jobs that it will change."""

from collections.abc import Iterable, Mapping
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from django_jobs.admin import display
from django_jobs.admin.actions import Action
from django_jobs.admin.base import PAGE_SIZE, PageAdmin, local_url
from django_jobs.admin.selection import Selection
from django_jobs.models import Job, State

EXAMPLES = 5


def act_on_all(
    page: PageAdmin,
    request: HttpRequest,
    action: Action,
    found: Iterable[QuerySet[Job]],
    given: Mapping[str, Any],
    must_confirm: bool,
) -> HttpResponse | None:
    """Act on what was confirmed, or else on all that is `found`. `given` says how it was chosen."""
    is_confirmed = "confirmed" in request.POST
    if is_confirmed and "selection" in request.POST:
        selection = Selection.loads(request.POST.get("selection", ""))
    else:
        selection = Selection.of(map(action.swept, found), action.states)
    if must_confirm and selection and not is_confirmed:
        return ask(page, request, action, selection, given)
    action.on_all(request, selection.parts(), urlencode(given))
    return None


def ask(
    page: PageAdmin,
    request: HttpRequest,
    action: Action,
    selection: Selection,
    given: Mapping[str, Any] | None = None,
) -> HttpResponse:
    """`given` is None for jobs that were picked by hand, which are all listed."""
    most = 2 * PAGE_SIZE if given is None else EXAMPLES
    ids = sorted((pk for same in selection.ids.values() for pk in same[-most:]), reverse=True)
    posted = [item for item in request.POST.lists() if item[0] != "csrfmiddlewaretoken"]
    if given is not None:
        posted.append(("selection", [selection.dumps()]))
    rows = display.load(ids[:most], page.viewer(request))
    return page.render(
        request,
        "confirm.html",
        title=_("Are you sure?"),
        action=action,
        count=len(selection),
        states=[(State(state), len(same)) for state, same in selection.ids.items()],
        is_everything=given == {},
        rows=rows,
        unlisted=len(selection) - len(rows),
        posted=posted,
        back=local_url(request, request.POST.get("back") or request.GET.get("next", "")),
    )
