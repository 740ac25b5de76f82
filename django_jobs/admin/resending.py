"""Acting once on a form that arrives twice, as after a double click or a reload.

Django masks the CSRF token afresh for every page that it renders. Two requests with the same
masked token, address and fields are therefore one form sent twice, and no form needs a field of
its own for this. The first request stores a receipt, whose primary key stops the second.
"""

from django.http import HttpRequest
from django.middleware.csrf import CSRF_TOKEN_LENGTH

from django_jobs.db.connection import write_transaction
from django_jobs.drivers import receipts
from django_jobs.models import Receipt
from django_jobs.utils.text import digest


def is_resent(request: HttpRequest) -> bool:
    """Note this form as received, and say whether it had been before.

    Inside `atomic()`, a rollback takes the note back, so the form can be sent again.
    """
    if (key := _key(request)) is None:
        return False
    with write_transaction():
        receipts.prune_some()
        return not receipts.store(key)


def forget(request: HttpRequest) -> None:
    """Let a form that changed nothing be sent again."""
    if key := _key(request):
        Receipt.objects.filter(pk=key).delete()


def _key(request: HttpRequest) -> str | None:
    # A script sends the cookie's unmasked token, or none, which is the same for all its requests.
    if len(request.POST.get("csrfmiddlewaretoken", "")) != CSRF_TOKEN_LENGTH:
        return None
    return digest(f"form {request.get_full_path()} {sorted(request.POST.lists())}")
