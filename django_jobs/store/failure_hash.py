"""What two error messages have in common when they report the same fault.

"Order 17 has no address" and "Order 18 has no address" are one fault, and "HTTP 404" and
"HTTP 503" are two. When in doubt, messages stay apart: an operator who retries a group must not
get jobs that failed for another reason.
"""

import re
from collections.abc import Iterable

from django.db.models import Model

from django_jobs.serialization.event import Event
from django_jobs.utils.text import digest

_URL = re.compile(r"(?<![\w+.-])[\w+.-]+://([^\s/?#]*)\S*")
# A run of characters that may be one id, date, amount, path or address.
_TOKEN = re.compile(r"[\w@/][\w@/.,:+=%~-]*")
_VARIES = re.compile(r"[\d@]|^/.")
# The value in a database's complaint about a duplicate or a missing key.
_KEY_VALUE = re.compile(r"(?<=\)=\()[^)]*|(?<=Duplicate entry ')[^']*")
# A number that names the fault. Only HTTP's and SMTP's error codes count after a vaguer word.
_CODE = re.compile(
    r"""
    (?: \b(?:http(?:/[\d.]+)?|status|code|errno|error|signal|sqlstate|exit) \W{0,3}
      | _(?:code|status) \W{0,3}
      | ^\w+:\ \(
    ) (\d{1,5}) (?![\w-]|[.:]\d)
    |
    (?: \b(?:returned|answered|responded|replied|response|said|says|got|gave|with) \W{0,3}
      | ^(?!KeyError)(?:[\w.]+:\ )?
      | [(\[]
    ) ([45]\d\d) (?![\w-]|[.:]\d)
    """,
    re.IGNORECASE | re.VERBOSE,
)


def pattern_of(message: str, names: Iterable[str] = ()) -> str:
    """The message without ids, amounts, dates, addresses and `names`, but with its error codes."""
    for name in sorted(names, key=len, reverse=True):
        message = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "*", message)
    message = _KEY_VALUE.sub("*", _URL.sub(r"\1", message))
    codes = [exact or vague for exact, vague in _CODE.findall(message)]
    words = _TOKEN.sub(lambda token: "*" if _VARIES.search(token[0]) else token[0], message)
    # A list of ids is the same however long it is.
    words = re.sub(r"\*(?:[\s,'\"]+\*)+", "*", words)
    return " ".join([*words.split(), *codes])


def failure_hash(name: str, cause: str, message: str, names: Iterable[str] = ()) -> int:
    """The number of a failed job's group. It is positive, and fits a signed 64-bit column."""
    return int(digest(f"{name}\0{cause}\0{pattern_of(message, names)}")[:15], 16) + 1


def record_names_in(message: str, arguments: Iterable[object]) -> tuple[str, ...]:
    """The names of people, companies and the like that a message quotes from a job's records.

    Failures are grouped without them, so "Ada has no VAT number" goes with "Bob has no VAT number".
    A lower-case word may be a status, and most of a message may be a stored reason, so both stay.
    """
    values: list[object] = []
    for argument in arguments:
        if isinstance(argument, Event) and isinstance(argument.data, dict):
            values += argument.data.values()
        elif isinstance(argument, Model):
            values += vars(argument).values()
    words = len(message.split())
    return tuple(
        value
        for value in values
        if isinstance(value, str)
        and value in message
        and not value.islower()
        and 0 < len(value.split()) <= words - 3
    )
