"""What surrounds a job: captured when it is enqueued, and restored around its run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from datetime import datetime, timedelta
from datetime import timezone as fixed_zone
from typing import Any, Protocol

from django.conf import settings
from django.utils import timezone, translation


class Context(Protocol):
    def capture(self) -> Any: ...

    def restore(self, value: Any, /) -> AbstractContextManager[Any]: ...


class Language:
    def __init__(self) -> None:
        self.default = settings.LANGUAGE_CODE

    def capture(self) -> str | None:
        language = translation.get_language()
        return None if language == self.default else language

    def restore(self, language: str | None) -> AbstractContextManager[Any]:
        return translation.override(language) if language else nullcontext()


class TimeZone:
    def __init__(self) -> None:
        self.default = timezone.get_default_timezone()

    def capture(self) -> str | timedelta | None:
        zone = timezone.get_current_timezone()
        if zone is self.default:
            return None
        return getattr(zone, "key", None) or datetime.now(zone).utcoffset()

    def restore(self, zone: str | timedelta | None) -> AbstractContextManager[Any]:
        return timezone.override(fixed_zone(zone) if isinstance(zone, timedelta) else zone)


BUILT_IN: dict[str, type[Context]] = {"language": Language, "timezone": TimeZone}


def capture(contexts: Mapping[str, Context]) -> dict[str, Any]:
    captured = {}
    for name, context in contexts.items():
        if (value := context.capture()) is not None:
            captured[name] = value
    return captured


@contextmanager
def restore(contexts: Mapping[str, Context], captured: Mapping[str, Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for name, context in contexts.items():
            stack.enter_context(context.restore(captured.get(name)))
        yield
