"""A task's message, as its job stores and shows it.

The message is kept whole in the job's envelope, with its body as the project's serializer wrote it,
and that is what runs. The job's own arguments are only a likeness of the task's, for people to read
and for the masking of secrets.
"""

import base64
import dataclasses
import zlib
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from json import JSONDecoder
from typing import Any, Self
from uuid import UUID

from celery.utils.time import maybe_iso8601, maybe_make_aware
from django.db.models import Model
from kombu import compression, serialization
from kombu.utils import json

from django_jobs.serialization.redactor import MASK
from django_jobs.utils.text import digest

ENTRY = "celery"
# A body up to this size is shown whole. Of a larger one, each text and each list is cut short.
SHOWN_WHOLE = 50_000
_LONGEST_TEXT = 2000
# How many items of each list are shown: the first of these at which the whole is small enough.
_MOST_ITEMS = (200, 50, 10, 2, 0)
_DEEPEST_SHOWN = 20
_SCALARS = (type(None), bool, int, float, datetime, date, time, timedelta, Decimal, UUID)

# The head of a message would be most of a job's row, which PostgreSQL copies at each change of
# state. Against this dictionary it deflates to a fifth. Stored jobs need both to stay as they are.
_WINDOW = 11
_USUAL_HEAD = (
    b'[{"lang": "py", "task": "", "id": "", "shadow": null, "eta": null, "expires": null, '
    b'"group": null, "group_index": null, "retries": 0, "timelimit": [null, null], "root_id": "", '
    b'"parent_id": null, "argsrepr": "()", "kwargsrepr": "{}", "origin": "gen", '
    b'"ignore_result": false, "replaced_task_nesting": 0, "stamped_headers": null, "stamps": {}}, '
    b'{"correlation_id": "", "reply_to": "", "delivery_mode": 2, "delivery_info": {"exchange": "", '
    b'"routing_key": "celery"}, "priority": 0, "body_encoding": null, "delivery_tag": ""}, '
    b'"application/json", "utf-8"]'
)
_read_json = JSONDecoder(object_hook=json.object_hook).decode


@dataclasses.dataclass(slots=True)
class Message:
    headers: dict[str, Any]
    properties: dict[str, Any]
    content_type: str
    content_encoding: str
    body: bytes

    @classmethod
    def unpack(cls, text: str) -> Self:
        inflater = zlib.decompressobj(_WINDOW, zdict=_USUAL_HEAD)
        head = inflater.decompress(base64.b64decode(text)).decode()
        headers, properties, content_type, content_encoding = _read_json(head)
        return cls(headers, properties, content_type, content_encoding, inflater.unused_data)

    def pack(self) -> str:
        """The deflated head and then the body, in base64 so that no search finds a secret."""
        head = json.dumps([self.headers, self.properties, self.content_type, self.content_encoding])
        deflater = zlib.compressobj(wbits=_WINDOW, memLevel=4, zdict=_USUAL_HEAD)
        packed = deflater.compress(head.encode()) + deflater.flush() + self.body
        return base64.b64encode(packed).decode()

    def moment(self, header: str) -> datetime | None:
        """Its `eta` or `expires`."""
        value = maybe_iso8601(self.headers.get(header))
        return value and maybe_make_aware(value)

    def decode(self, accept: Any) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        """The args, the kwargs, and the callbacks. Raises unless the type is one to `accept`."""
        body = self.body
        if method := self.headers.get("compression"):
            body = compression.decompress(body, method)
        args, kwargs, embedded = serialization.loads(
            body, self.content_type, self.content_encoding, accept=accept
        )
        return args, kwargs, embedded or {}

    def request(self, hostname: str, is_redelivered: bool = False) -> dict[str, Any]:
        """What Celery's own worker makes of the headers: the contents of `task.request`."""
        properties = self.properties
        delivery = {"priority": properties.get("priority"), "redelivered": is_redelivered}
        return self.headers | {
            "properties": properties,
            "reply_to": properties.get("reply_to"),
            "correlation_id": properties.get("correlation_id"),
            "delivery_info": properties.get("delivery_info", {}) | delivery,
            "hostname": hostname,
            "is_eager": False,
        }

    def shown_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Only for a message that this process has just serialized, whatever its type."""
        args, kwargs, _ = self.decode(accept={self.content_type})
        # A caller gives an `argsrepr` or `kwargsrepr` to keep the real values out of sight.
        hides_args, hides_kwargs = (self.properties.get(n) for n in ("argsrepr", "kwargsrepr"))
        is_small = len(self.body) <= SHOWN_WHOLE and "compression" not in self.headers
        for most in (None,) if is_small else _MOST_ITEMS:
            shown = (
                tuple(MASK if hides_args else _likeness(value, most) for value in args),
                {n: MASK if hides_kwargs else _likeness(v, most) for n, v in kwargs.items()},
            )
            if is_small or len(repr(shown)) <= SHOWN_WHOLE:
                break
        return shown


def task_hash(task_id: str) -> str:
    """A job keeps this in `record_hash`, whose index finds it by the task's id."""
    return digest(f"celery task {task_id}")


def _likeness(value: Any, most: int | None, depth: int = 0) -> Any:
    """Plain data that looks like the value. Nothing in it is loaded when the job runs."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, str | bytes):
        # A slice is plain text, also that of a subclass.
        return value[: None if most is None else _LONGEST_TEXT]
    if isinstance(value, Model):
        return f"<{value._meta.label} {value.pk}>" if isinstance(value.pk, int) else "<record>"
    if dataclasses.is_dataclass(value):
        value = {
            field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)
        }
    if depth < _DEEPEST_SHOWN and isinstance(value, Mapping):
        items = islice(value.items(), most)
        return {str(key): _likeness(item, most, depth + 1) for key, item in items}
    if depth < _DEEPEST_SHOWN and isinstance(value, list | tuple | set | frozenset):
        return [_likeness(item, most, depth + 1) for item in islice(value, most)]
    # Its repr() might spell out a secret.
    return f"<{type(value).__qualname__}>"
