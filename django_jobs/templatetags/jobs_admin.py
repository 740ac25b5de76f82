"""Times, durations, counts and names as the admin's pages write them."""

import re
from datetime import datetime
from typing import Any

from django import template
from django.utils import dateformat, timezone
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _

from django_jobs.db import clock
from django_jobs.models.fields import to_utc
from django_jobs.monitoring import Count, Problem
from django_jobs.utils.durations import spell
from django_jobs.utils.text import printable

register = template.Library()
register.filter("printable", lambda text: printable(str(text)))


@register.filter
def duration(seconds: Any) -> str:
    return spell(max(0, seconds)) if isinstance(seconds, int | float) else ""


@register.filter
def took(run: Any) -> str:
    """Of a job or an attempt. Local times would be an hour out when the clocks change."""
    if not (local(run.started_at) and local(run.finished_at)):
        return ""
    return duration((to_utc(run.finished_at) - to_utc(run.started_at)).total_seconds())


@register.filter
def counted(count: int, is_exact: bool = True) -> str:
    return Count.of(count, exact=is_exact and getattr(count, "exact", True)).localized


@register.filter
def problem_url(problem: Problem, page_urls: dict[str, str]) -> str:
    """Where the problem is mended, unless the user may not open that page."""
    name, *rest = re.split("(?=[?#])", problem.page, maxsplit=1)
    return "".join([page_urls[name], *rest]) if name in page_urls else ""


@register.filter
def problem_link(problem: Problem) -> str:
    labels = {
        "failure": _("See why, and retry"),
        "job": _("See the jobs"),
        "limit": _("See the limits"),
        "schedule": _("See the schedules"),
        "overview#dj-queues": _("See the queues"),
        "overview#dj-workers": _("See the workers"),
    }
    return labels[problem.page.partition("?")[0]]


@register.filter
def local(moment: Any, pattern: str = "Y-m-d H:i:s T") -> str:
    """Unlike `date`, this converts our UTC moments when USE_TZ is off too."""
    if not isinstance(moment, datetime) or not 1 < moment.year < 9999:
        return ""
    return dateformat.format(timezone.localtime(to_utc(moment)), pattern)


@register.filter
def ago(moment: Any) -> str:
    if not (exact := local(moment)):
        return "—"
    seconds = (clock.now() - to_utc(moment)).total_seconds()
    pattern = _("%s ago") if seconds > 0 else _("in %s")
    text = pattern % spell(round(abs(seconds))) if abs(seconds) >= 1 else _("just now")
    return format_html('<time datetime="{}" title="{}">{}</time>', local(moment, "c"), exact, text)


@register.filter
def job_name(name: str) -> str:
    """A dotted path whose last part stands out."""
    *modules, last = printable(name).split(".")
    path = format_html_join("", "{}.<wbr>", ((module,) for module in modules))
    return format_html('<span class="dj-module">{}</span>{}', path, last)
