"""Contexts: the short way to carry one value from where a job is prepared to where it runs.

The value travels in the job's envelope, and `restore` is a layer around each attempt, as the
`around` of a middleware is. It is captured as early as `prepare()`, since keys depend on it.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from datetime import datetime, timedelta
from datetime import timezone as fixed_zone
from functools import partial
from typing import Any, Protocol

from django.conf import settings
from django.utils import timezone, translation

from django_jobs.api.method_checks import check_methods, refuse_near_name
from django_jobs.api.middleware import Layer
from django_jobs.internals import activation
from django_jobs.serialization import codec


class Context(Protocol):
    def capture(self) -> Any: ...

    def restore(self, value: Any, /) -> AbstractContextManager[Any]: ...


class Language:
    def __init__(self) -> None:
        self.default = settings.LANGUAGE_CODE
        self.may_be_set = activation.language_probe()

    def capture(self) -> str | None:
        if not self.may_be_set():
            return None
        language = translation.get_language()
        return None if language == self.default else language

    def restore(self, language: str | None) -> AbstractContextManager[Any]:
        return translation.override(language) if language else nullcontext()


class TimeZone:
    def __init__(self) -> None:
        self.default = timezone.get_default_timezone()
        self.may_be_set = activation.time_zone_probe()

    def capture(self) -> str | timedelta | None:
        if not self.may_be_set():
            return None
        zone = timezone.get_current_timezone()
        if zone is self.default:
            return None
        return getattr(zone, "key", None) or datetime.now(zone).utcoffset()

    def restore(self, zone: str | timedelta | None) -> AbstractContextManager[Any]:
        return timezone.override(fixed_zone(zone) if isinstance(zone, timedelta) else zone)


BUILT_IN: dict[str, type[Context]] = {"language": Language, "timezone": TimeZone}


def create(kind: type[Context]) -> Context:
    """An instance of a class in CONTEXTS. Raises TypeError if it cannot work."""
    context = kind()
    check_methods(context, {"capture": (), "restore": ("value",)})
    if not hasattr(context, "scoped"):
        flags = (name for name in dir(kind) if getattr(kind, name, None) is True)
        refuse_near_name(kind, "scoped", flags)
    return context


def capture(contexts: Mapping[str, Context]) -> dict[str, Any]:
    captured = {}
    for name, context in contexts.items():
        if (value := context.capture()) is not None:
            captured[name] = value
    return captured


def loaded(captured: dict[str, Any]) -> dict[str, Any]:
    """Captured values as an envelope has them, with records in place of their placeholders."""
    return dict(codec.loads(codec.dumps(captured), codec.Reference.load)) if captured else captured


def layers(contexts: Mapping[str, Context], captured: Mapping[str, Any]) -> list[Layer]:
    return [partial(context.restore, captured.get(name)) for name, context in contexts.items()]


@contextmanager
def restore(contexts: Mapping[str, Context], captured: Mapping[str, Any]) -> Iterator[None]:
    """Enter a job's contexts in order to read something. An attempt uses `layers`."""
    with ExitStack() as stack:
        for layer in layers(contexts, captured):
            stack.enter_context(layer())
        yield
