"""Turning an `EmailMessage` into bytes and back, without pickle.

The stored form is one line of JSON with the message's attributes, followed by its bodies and
attachments as they are. It keeps attributes and not MIME, because backends for HTTP APIs read
those. Only a subclass that builds its MIME in a way of its own has that stored too.
"""

import copy
import email
import email.policy
import io
from contextlib import suppress
from email.generator import BytesGenerator
from email.message import Message, MIMEPart
from typing import Any

from django.core.mail import EmailAlternative, EmailAttachment, EmailMessage, EmailMultiAlternatives

from django_jobs.exceptions import PayloadError
from django_jobs.serialization import codec

MAX_BYTES = 50 * 2**20

_UNKNOWN_TYPE = "application/octet-stream"
_ADDRESS_LISTS = ("to", "cc", "bcc", "reply_to")
# These may be set on a subclass, where `vars()` does not see them.
_CLASS_ATTRIBUTES = ("content_subtype", "encoding", "mixed_subtype", "alternative_subtype")
_NOT_COPIED = {"body", "alternatives", "attachments", "connection", "_connection"}


class StoredMessage(EmailMultiAlternatives):
    """A message as a worker reads it back."""

    # Fixed when it was enqueued, so that mail programs know a repeated delivery for what it is.
    fixed_headers: dict[str, str]
    # What a subclass's own `message()` gave.
    rendered: bytes | None = None
    # Those who are still to get it. A server may accept it for some recipients and not for others.
    remaining: list[str]

    def recipients(self) -> list[str]:
        return self.remaining

    def message(self, **options: Any) -> Any:
        if self.rendered is not None:
            return _Verbatim(self.rendered)
        mime = super().message(**options)
        for name, value in self.fixed_headers.items():
            mime.replace_header(name, value)
        return mime


class _Verbatim(Message):
    """MIME that is written byte for byte as it was read, since it may be signed."""

    def __init__(self, data: bytes) -> None:
        vars(self).update(vars(email.message_from_bytes(data)))
        self._data = data

    def as_bytes(self, *args: Any, **kwargs: Any) -> bytes:
        return self._data


def dumps(message: EmailMessage, route: dict[str, Any]) -> bytes:
    """Raises what sending would for a bad header, and PayloadError if the message is too large."""
    contents: list[bytes] = []

    def keep(content: Any) -> list[Any]:
        """Put the content after the JSON, and return its type and length."""
        if isinstance(content, EmailMessage):
            content = content.message()
        if isinstance(content, Message):
            content = _flatten(content)
        is_text = not isinstance(content, bytes | bytearray | memoryview)
        contents.append(str(content).encode(errors="surrogatepass") if is_text else bytes(content))
        return [is_text, len(contents[-1])]

    head = {
        "route": route,
        "attributes": _attributes(message),
        "fixed_headers": _date_and_id(message),
        "recipients": [str(address) for address in message.recipients()],
        "body": keep(message.body),
        "alternatives": [[keep(text), kind] for text, kind in getattr(message, "alternatives", ())],
        "attachments": [
            [None, keep(each), None]
            if isinstance(each, Message)
            else [each[0] and str(each[0]), keep(each[1]), each[2] or _UNKNOWN_TYPE]
            for each in message.attachments
        ],
        "rendered": keep(message.message()) if _renders_itself(message) else None,
    }
    if (size := sum(map(len, contents))) > MAX_BYTES:
        raise PayloadError(
            f"This mail's bodies and attachments take {size:,} bytes, and the most that can be "
            f"queued is {MAX_BYTES:,}. Send a link instead."
        )
    return b"".join([codec.dumps(head).encode(), b"\n", *contents])


def loads(data: bytes) -> tuple[StoredMessage, dict[str, Any]]:
    """The message, and the route that was stored with it."""
    stream = io.BytesIO(data)
    head = codec.loads(stream.readline().decode(), codec.Reference.load_if_present)

    def take(kept: list[Any]) -> Any:
        is_text, length = kept
        content = stream.read(length)
        return content.decode(errors="surrogatepass") if is_text else content

    # The contents are read in the order in which `dumps` kept them.
    message = StoredMessage(body=take(head["body"]))
    vars(message).update(head["attributes"])
    message.fixed_headers, message.remaining = head["fixed_headers"], head["recipients"]
    message.alternatives = [
        EmailAlternative(take(kept), kind) for kept, kind in head["alternatives"]
    ]
    message.attachments = [
        EmailAttachment(name, take(kept), kind) if kind else _part(take(kept))
        for name, kept, kind in head["attachments"]
    ]
    message.rendered = head["rendered"] and take(head["rendered"])
    return message, head["route"]


def with_remaining(data: bytes, recipients: list[str]) -> bytes:
    """The same stored message, to be sent to these recipients only."""
    line, _, contents = data.partition(b"\n")
    head = codec.loads(line.decode(), codec.unloaded) | {"recipients": recipients}
    return b"".join([codec.dumps(head).encode(), b"\n", contents])


def _attributes(message: EmailMessage) -> dict[str, Any]:
    """Django's own attributes, and those that other backends read, such as Anymail's `tags`."""
    inherited = {
        name: getattr(message, name) for name in _CLASS_ATTRIBUTES if hasattr(message, name)
    }
    attributes = {}
    for name, value in (inherited | vars(message)).items():
        # A subclass may also hold its request or its template's context, which are of no use now.
        if name not in _NOT_COPIED and not hasattr(StoredMessage, name):
            with suppress(PayloadError):
                codec.dumps(value, MAX_BYTES)
                attributes[name] = value
    return (
        attributes
        | inherited
        | {name: [str(address) for address in getattr(message, name)] for name in _ADDRESS_LISTS}
        | {
            "subject": str(message.subject),
            "from_email": str(message.from_email),
            "extra_headers": {name: str(value) for name, value in message.extra_headers.items()},
        }
    )


def _date_and_id(message: EmailMessage) -> dict[str, str]:
    """Builds the headers, which also makes Django check them while the caller can still be told."""
    headers_only = copy.copy(message)
    headers_only.attachments = []
    mime = headers_only.message()
    return {name: str(mime[name]) for name in ("Date", "Message-ID") if name in mime}


def _renders_itself(message: EmailMessage) -> bool:
    subclasses = set(type(message).__mro__) - {*StoredMessage.__mro__}
    return any(
        name == "message" or name.startswith(("_create_", "_add_"))
        for subclass in subclasses
        for name in vars(subclass)
    )


def _flatten(mime: Message) -> bytes:
    stream = io.BytesIO()
    BytesGenerator(stream, mangle_from_=False).flatten(mime, linesep="\r\n")
    return stream.getvalue()


def _part(data: bytes) -> Any:
    part_class: Any = MIMEPart
    return email.message_from_bytes(data, part_class, policy=email.policy.default)
