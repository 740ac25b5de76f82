"""A signal as an operator types it, in the admin or on the command line."""

import json
from typing import Any

from django.utils.translation import gettext as _

from django_jobs.models import Step
from django_jobs.utils.text import digest


def data(text: str | bytes) -> Any:
    """Raises ValueError unless it is JSON, or empty for no data."""
    try:
        return json.loads(text) if text.strip() else None
    except ValueError, RecursionError:
        example = """{"pages": 40}, true, 5, "text\""""
        raise ValueError(
            _("The data is not JSON. Write it like one of these: %s") % example
        ) from None


def awaited(job_id: int) -> dict[str, str]:
    """The names of the signals that the job waits for now, by their hashes."""
    steps = Step.objects.filter(job=job_id, kind=Step.Kind.SIGNAL, state=Step.State.WAITING)
    return {
        str(signal_hash): name for signal_hash, name in steps.values_list("signal_hash", "name")
    }


def name(text: str, awaited: dict[str, str]) -> str:
    """The awaited signal that the typed text names, in any case, or else the text itself."""
    if not (text := text.strip()):
        raise ValueError(_("Give the signal's name."))
    alike = [each for each in awaited.values() if each.casefold() == text.casefold()]
    if digest(text) in awaited or not alike:
        return text
    if len(alike) > 1:
        raise ValueError(_("That could be any of these signals: %s") % ", ".join(alike))
    return alike[0]
