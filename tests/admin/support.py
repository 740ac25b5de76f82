"""Helpers, and a project with a second admin site and a strict content security policy."""

import re

from django.contrib import admin
from django.http import HttpResponse
from django.test import Client
from django.urls import path

import django_jobs.admin
from django_jobs.db import clock
from django_jobs.models import Job
from tests.apps.backoffice.admin import RecordAdmin
from tests.apps.backoffice.models import Customer

JOBS, OVERVIEW, FAILURES, TYPES, LIMITS, SCHEDULES, BATCHES = PAGES = [
    f"/admin/django_jobs/{name}/"
    for name in ("job", "overview", "failure", "jobtype", "limit", "schedule", "batch")
]
ENQUEUE = f"{JOBS}enqueue/"

site = admin.AdminSite(name="ops")
site.register(Customer, RecordAdmin, change_form_template="admin/change_form.html")
django_jobs.admin.register(site)
urlpatterns = [
    path("admin/", admin.site.urls),
    path("ops/", site.urls),
    path("favicon.ico", lambda request: HttpResponse()),
]


def strict_policy(get_response):
    def middleware(request):
        response = get_response(request)
        response["Content-Security-Policy"] = "default-src 'self'"
        return response

    return middleware


def page_of(job):
    return f"{JOBS}{job.pk}/change/"


def stored(count=1, state="failed", **columns):
    """Rows as they would be in that state, oldest first."""
    now = clock.now()
    usual = {"name": "tests.apps.backoffice.jobs.echo", "enqueued_at": now, "run_after": now}
    if state in ("done", "failed", "cancelled"):
        usual |= {"started_at": now, "finished_at": now}
    if state == "scheduled":
        usual |= dict.fromkeys(["run_after", "wake_at"], clock.after(3600))
    Job.objects.bulk_create(Job(state=state, **usual | columns) for _ in range(count))
    return list(Job.objects.order_by("-pk")[:count])[::-1]


def listed(client, **query):
    return [row.job.pk for row in client.get(JOBS, query).context["rows"]]


def states():
    return list(Job.objects.order_by("pk").values_list("state", flat=True))


def log_in(page, live_server, user):
    client = Client()
    client.force_login(user)
    cookie = {"name": "sessionid", "value": client.cookies["sessionid"].value}
    page.context.add_cookies([cookie | {"url": live_server.url}])


def token_of(client, url):
    """What the page's forms carry, which makes two requests the same form."""
    token = re.search('name="csrfmiddlewaretoken" value="(.*?)"', client.get(url).text)[1]
    return {"csrfmiddlewaretoken": token}


def confirm(client, url, question):
    return client.post(url, dict(question.context["posted"], confirmed="yes"), follow=True)
