"""The view that Prometheus scrapes."""

from typing import Any

from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from django_jobs.monitoring.metrics import as_prometheus


@transaction.non_atomic_requests
@never_cache
@require_safe
def metrics(request: HttpRequest, token: str | None = None) -> HttpResponse:
    """Open to staff who may view jobs, and to the bearer of the URL pattern's `token`."""
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    token = (token or "").strip()
    user: Any = getattr(request, "user", None)
    has_token = token and scheme.lower() == "bearer" and constant_time_compare(given.strip(), token)
    if has_token or (getattr(user, "is_staff", False) and user.has_perm("django_jobs.view_job")):
        return HttpResponse(as_prometheus(), "text/plain; version=0.0.4; charset=utf-8")
    return HttpResponse(
        "This needs a bearer token, or staff who may view jobs.\n", "text/plain", 403
    )


# LoginRequiredMiddleware would send Prometheus to the login page. Its decorator needs the auth app.
metrics.login_required = False  # type: ignore[attr-defined]
