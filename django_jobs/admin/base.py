"""What every page shares: read-only permissions, the frame, and the way back after a POST."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.apps.registry import Apps
from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.core.exceptions import PermissionDenied
from django.db import Error, models, transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext_lazy as _

from django_jobs.admin import resending
from django_jobs.api.access import Viewer
from django_jobs.db import clock
from django_jobs.engine import liveness
from django_jobs.models import Job
from django_jobs.models.base import alias
from django_jobs.monitoring.diagnosis import no_worker

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

PAGE_SIZE = 50
SECTIONS = {
    "overview": _("Overview"),
    "job": _("Jobs"),
    "failure": _("Failures"),
    "jobtype": _("Job types"),
    "limit": _("Limits"),
    "schedule": _("Schedules"),
    "batch": _("Batches"),
}


# The admin's menu lists only models. In a registry of their own, ours need no migration.
_menu = Apps(())
_menu.app_configs["django_jobs"] = apps.get_app_config("django_jobs")


def menu_entry(name: str, singular: Any, plural: Any) -> type[Job]:
    """A model that exists only to give a page its URL and its place in the menu."""
    options = {"apps": _menu, "app_label": "django_jobs", "proxy": True}
    options |= {"verbose_name": singular, "verbose_name_plural": plural}
    return type(name, (Job,), {"__module__": __name__, "Meta": type("Meta", (), options)})


class PageAdmin(ModelAdmin):
    """Replaces the stock change list, which counts whole tables and filters on any column."""

    view_permission = "view_job"
    routes: tuple[str, ...] = ("changelist", "change")

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        # Every page links to jobs, so unregistering Job hides them all.
        return self.admin_site.is_registered(Job) and may(request, self.view_permission)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        urls = [url for url in super().get_urls() if str(url.name).endswith(self.routes)]
        for url in urls:
            # A bulk action commits chunk by chunk, or workers would wait on all of its rows.
            url.callback = transaction.non_atomic_requests(alias())(url.callback)
        return urls

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if not self.has_view_permission(request):
            return self.refuse(request, self.view_permission)
        if request.method == "POST":
            return act_once(request, self.post)
        return self.get(request)

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        """The admin links here from its history, and from any form with a foreign key to us."""
        if request.method == "POST" or not self.has_view_permission(request):
            return self.refuse(request, self.view_permission)
        return self.get_one(request, object_id)

    def get_one(self, request: HttpRequest, object_id: str) -> HttpResponse:
        return HttpResponseRedirect(self.url(f"{self.opts.model_name}_changelist"))

    def get(self, request: HttpRequest) -> HttpResponse:
        raise NotImplementedError

    def post(self, request: HttpRequest) -> HttpResponse | None:
        raise NotImplementedError

    def refuse(self, request: HttpRequest, codename: str) -> HttpResponse:
        """Tell someone who has followed a link, as from an alert, which permission they lack."""
        if request.method == "POST" or not self.admin_site.is_registered(Job):
            raise PermissionDenied
        title, permission = _("Permission needed"), f"django_jobs.{codename}"
        response = self.render(
            request, "refused.html", title=title, permission=permission, problems=[]
        )
        response.status_code = 403
        return response

    def viewer(self, request: HttpRequest) -> Viewer:
        return Viewer(request, self.admin_site)

    def jobs(self, request: HttpRequest) -> QuerySet[Job]:
        """The jobs that this user gets to see, which a project's own JobAdmin may narrow."""
        return self.admin_site.get_model_admin(Job).get_queryset(request)

    def url(self, name: str) -> str:
        return reverse(f"admin:django_jobs_{name}", current_app=self.admin_site.name)

    def render(self, request: HttpRequest, template: str, **context: Any) -> HttpResponse:
        request.current_app = self.admin_site.name
        shared = self.admin_site.each_context(request)
        listed = {
            entry["model"]._meta.model_name: entry["admin_url"]
            for app in shared["available_apps"]
            if app["app_label"] == self.opts.app_label
            for entry in app["models"]
        }
        frame = {
            "opts": self.opts,
            "title": SECTIONS[str(self.opts.model_name)],
            "sections": [
                (name, SECTIONS[name], listed[name]) for name in SECTIONS if name in listed
            ],
            "page_urls": listed,
            "problems": [] if liveness.live().exists() else [no_worker()],
            "drawn": clock.now().isoformat(),
            "breadcrumbs_tag": "ul" if apps.is_installed("grappelli") else "ol",
        }
        return TemplateResponse(request, f"admin/django_jobs/{template}", shared | frame | context)


def may(request: HttpRequest, codename: str) -> bool:
    return request.user.has_perm(f"django_jobs.{codename}")


def require(request: HttpRequest, codename: str) -> None:
    if not may(request, codename):
        raise PermissionDenied


def log(
    request: HttpRequest,
    model: type[models.Model],
    subjects: dict[Any, str],
    message: str,
    flag: int = CHANGE,
) -> None:
    """Write the admin's history. `subjects` maps ids to names; an id of None gets no link."""
    shared = {
        "user_id": request.user.pk,
        "content_type": get_content_type_for_model(model),
        "action_flag": flag,
        "change_message": message,
    }
    for pk, name in subjects.items():
        LogEntry.objects.create(object_id=pk, object_repr=name[:200], **shared)


def act_once(
    request: HttpRequest, act: Callable[[HttpRequest], HttpResponse | None]
) -> HttpResponse:
    """Handle a POST, unless the same form has been acted on before.

    `act` returns None or a redirect once it has acted, and a page if it asks for more first.
    """
    if resending.is_resent(request):
        messages.info(request, _("This form was sent twice. It was acted on once."))
        return go_back(request)
    try:
        response = act(request) or go_back(request)
    except Exception:
        with suppress(Error):
            resending.forget(request)
        raise
    if not isinstance(response, HttpResponseRedirect):
        resending.forget(request)
    return response


def go_back(request: HttpRequest) -> HttpResponse:
    return HttpResponseRedirect(local_url(request, request.GET.get("next", "")))


def local_url(request: HttpRequest, wanted: str) -> str:
    """The wanted address if it is on this site, and otherwise the request's own."""
    is_local = url_has_allowed_host_and_scheme(wanted, allowed_hosts=None)
    return wanted if is_local else request.get_full_path()
