import base64
import html
import json
import reprlib
import shlex
import textwrap
import traceback
from dataclasses import dataclass
from urllib.error import HTTPError
from urllib.parse import quote, quote_plus
from uuid import UUID
from xml.sax.saxutils import escape

import pydantic
import pytest
from django.contrib.sessions.models import Session
from django.http import QueryDict
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st

from django_jobs import Event
from django_jobs.api.redaction import JobRedactor, masked_command
from django_jobs.serialization.codec import Reference
from django_jobs.serialization.redactor import MASK, Redactor
from django_jobs.serialization.secret_names import is_secret
from django_jobs.testing import run_jobs
from tests.apps.backoffice.jobs import log_in
from tests.apps.core import jobs
from tests.apps.core.models import Note
from tests.serialization.samples import Login, Mode, Point

pytestmark = pytest.mark.once


def knowing(**arguments):
    redactor = Redactor()
    redactor.learn(arguments)
    return redactor


ESCAPES = [
    lambda text: repr(text)[1:-1],
    lambda text: ascii(text)[1:-1],
    lambda text: repr(text.encode())[2:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1].replace("/", "\\/"),
    lambda text: escape(text).encode("ascii", "xmlcharrefreplace").decode(),
    lambda text: quote(text, safe="!&'"),
    html.escape,
    quote_plus,
    str,
]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.text("ab4 &<'\"/\\%+;#\n\0öß€😀", min_size=2, max_size=8),
    st.sampled_from(ESCAPES),
    st.sampled_from(ESCAPES),
)
def test_a_secret_is_masked_under_any_two_layers_of_escaping(middle, inner, outer):
    secret = f"Q{middle}Z"
    text = f"ü &amp; ({outer(inner(secret))}) %41"
    assert knowing(password=secret).text(text) == f"ü &amp; ({MASK}) %41"


@pytest.mark.parametrize(
    "spell",
    [
        str.upper,
        lambda secret: secret.replace("'", "''"),
        lambda secret: shlex.quote(secret)[1:-1],
        lambda secret: secret.encode().hex(),
        lambda secret: quote(secret.encode("latin-1")),
        lambda secret: base64.b64encode(secret.encode()).decode(),
        lambda secret: base64.b64encode(f"b:{secret}".encode()).decode(),
    ],
)
def test_a_secret_is_masked_in_other_common_spellings(spell):
    secret = "Größe's 7"
    assert knowing(password=secret).text(f"<{spell(secret)}>") == f"<{MASK}>"


def test_secret_bytes_and_the_lines_of_a_long_secret_are_masked():
    key = "first-line-of-the-private-key\nsecond-line-of-the-private-key"
    redactor = knowing(token=b"\xffbytes", private_key=key)
    assert redactor.text(repr(b"\xffbytes")) == f"b'{MASK}'"
    assert redactor.text(key.replace("\n", "\n  | ")) == f"{MASK}\n  | {MASK}"


def test_which_names_are_secret():
    secret = "passwd pwd passphrase apikey APIKey Authorization X-Auth-Token db_pass pin Cookie"
    secret += " password password2 newPassword api_key apiKey credentials OTP otp_code"
    harmless = "secretary footprint passenger pass_mark author shipping pinned keyword key monkey"
    assert all(map(is_secret, secret.split()))
    assert not any(map(is_secret, harmless.split()))


def test_a_number_is_masked_unless_it_counts_or_identifies():
    secret = {"otp": 482133, "pin_code": 12, "token": UUID(int=5), "repeated": 482133}
    harmless = {"max_tokens": 500, "tokens": 5, "token_id": 7, "password_length": 8, "sort_key": 1}
    redactor = Redactor()
    assert redactor.value(secret | harmless) == dict.fromkeys(secret, MASK) | harmless
    assert redactor.text("482133 of 500") == f"{MASK} of 500"


@pytest.mark.parametrize(
    "value",
    [
        "https://bob:opensesame@crm.example/x",
        "redis://:opensesame@localhost:6379",
        "https://crm.example/x?a=1&access_token=opensesame",
        "host=db password=opensesame",
        '{"password": "opensesame"}',
        {"Authorization": "Bearer opensesame"},
        {"Authorization": f"Basic {base64.b64encode(b'bob:opensesame').decode()}"},
        [("X-Api-Key", "opensesame")],
        ["deploy", "--password", "opensesame"],
        QueryDict("password=opensesame&password=other"),
        Point({"pwd": "opensesame"}),
        Login(userName="Ann", phrase="opensesame"),
        Login(userName="Ann", password="opensesame"),
    ],
)
def test_a_secret_inside_an_argument_is_masked_there_and_everywhere(value):
    call = jobs.echo.prepare(value)
    redactor = JobRedactor(call.name, call.payload)
    assert MASK in repr(redactor.arguments) and "opensesame" not in repr(redactor.arguments)
    assert redactor.text("No opensesame!") == f"No {MASK}!"


def test_any_urls_password_is_masked_and_other_text_is_left_alone():
    harmless = "http://host:8000/a@b, https://a.example?next=1 ann@example.com f(password=password)"
    assert Redactor().text(harmless) == harmless
    assert Redactor().text("at amqp://u:p@ss@host/") == f"at amqp://u:{MASK}@host/"
    assert repr(Redactor().value([Mode.LIVE, Point(1), b"\xff"])) == (
        "[Mode.LIVE, Point(x=1, y=0), b'\\xff']"
    )


def test_a_urls_password_is_masked_even_if_its_slash_is_not_escaped():
    call = jobs.echo.prepare("rediss://:Zm9v/YmFy+x=@cache.example:6380/0")
    redactor = JobRedactor(call.name, call.payload)
    assert f"rediss://:{MASK}@cache.example:6380/0" in repr(redactor.arguments)
    assert redactor.text("Wrong: Zm9v/YmFy+x=") == f"Wrong: {MASK}"


def test_a_secret_is_masked_in_the_other_arguments_and_in_the_result():
    call = log_in.prepare({"opensesame": b"a opensesame"}, "opensesame")
    redactor = JobRedactor(call.name, call.payload)
    assert redactor.arguments == {"user": {MASK: f"a {MASK}".encode()}, "password": MASK}
    assert redactor.result('["a opensesame"]') == [f"a {MASK}"]
    assert redactor.result('"fresh"', step="fetch_token") == MASK


def test_a_commands_secret_options_are_masked():
    words = masked_command(["sync", "--password", "x", "--token=y", "--secret", "--all"])
    assert words == ["sync", "--password", MASK, f"--token={MASK}", "--secret", "--all"]


@dataclass(frozen=True)
class FrozenError(Exception):
    detail: str


def raised(password):
    members = [
        KeyError(password),
        FrozenError(password),
        HTTPError(password, 401, password, {}, None),
    ]
    members[2].close()
    try:
        try:
            raise ExceptionGroup(password, members)
        except ExceptionGroup as group:
            group.add_note(f"Tried {password}")
            raise OSError(2, "No such file", password) from group
    except OSError as error:
        return error


def test_an_exceptions_stand_in_reads_the_same_and_holds_no_secret():
    secret = "opensesame"
    error, redactor = raised(secret), knowing(password=secret)
    stand_in = redactor.exception(error)
    described = traceback.TracebackException.from_exception(stand_in, capture_locals=True)
    text = "".join(described.format())
    original = redactor.text("".join(traceback.format_exception(error)))
    assert text.splitlines() == [line for line in original.splitlines() if "^" not in line]
    assert type(stand_in) is FileNotFoundError and stand_in.filename is None
    assert stand_in.__traceback__.tb_frame.f_back is None
    for member in stand_in.__cause__.exceptions:
        assert secret not in repr([member, member.args, vars(member)])


def test_an_exception_is_handed_on_as_it_is_only_if_no_secret_is_known_or_seen():
    error = ValueError("plain")
    assert Redactor().exception(error) is error
    error.__context__ = ValueError("https://bob:opensesame@crm.example")
    assert "opensesame" not in str(Redactor().exception(error).__context__)


def test_a_records_key_is_masked_under_a_secret_name_or_model(monkeypatch):
    record = Reference("core.note", "9944b091", "default")
    assert Redactor().value({"note": record})["note"].pk == "9944b091"
    assert Redactor().value({"token": record})["token"].pk == MASK
    monkeypatch.setattr(Note._meta, "object_name", "Token")
    assert Redactor().value(record).pk == MASK


def test_a_missing_record_does_not_give_away_its_secret_key(db, caplog):
    session = Session.objects.create(session_key="opensesame", expire_date=timezone.now())
    row = jobs.echo.enqueue(session)
    Session.objects.all().delete()
    run_jobs(raise_errors=False)
    row.refresh_from_db()
    assert row.last_error == "The record sessions.session no longer exists."
    assert "opensesame" not in caplog.text


def test_a_value_that_contains_itself_is_cut_short():
    value = []
    value += [value, value]
    assert Redactor().value(value) == [MASK, MASK]


def test_a_change_from_a_secret_word_is_not_taken_for_a_name_and_its_secret():
    event = Event("update", "core.note", 1, {}, {"text": ("token", "sso"), "pin": (12, 34)})
    assert Redactor().value(event).changes == {"text": ("token", "sso"), "pin": (MASK, MASK)}


def test_a_secret_that_equals_a_parameters_name_leaves_that_name_alone():
    call = log_in.prepare("ada", "password")
    assert JobRedactor(call.name, call.payload).arguments == {"user": "ada", "password": MASK}


@pytest.mark.parametrize(
    ("cut", "shown"),
    [
        (reprlib.repr, f"'{MASK}...{MASK}'"),
        (lambda secret: textwrap.shorten(secret, 20), f"{MASK} [...]"),
        (lambda secret: f"{secret[:4]}…{secret[-4:]}", f"{MASK}…{MASK}"),
        (lambda secret: f"got {secret[:6]}, {secret[-9:]!r}", f"got {MASK}, '{MASK}'"),
        (lambda secret: f"x{secret[:70]}x{secret[-70:]}x", f"x{MASK}x{MASK}x"),
        (lambda secret: quote(secret)[:27], MASK),
    ],
)
def test_a_secret_that_was_cut_short_is_masked(cut, shown):
    secret = "correct horse & battery " + "0123456789" * 9 + " staple"
    assert knowing(password=secret, token="correct house").text(cut(secret)) == shown


def test_a_secret_that_pydantic_cut_short_is_masked():
    given = {"user": "ada@example.com", "password": "correct-horse-battery-staple"}
    with pytest.raises(pydantic.ValidationError, match="staple") as raised:
        pydantic.create_model("Account", age=(int, ...))(**given)
    assert f"ada@example.com...{MASK}'" in str(knowing(**given).exception(raised.value))


def test_text_that_only_begins_or_ends_like_a_secret_is_left_alone():
    redactor = knowing(password="password1", cache_key="invoice-17-reminder", token="connect4me")
    text = "Wrong password for invoice-18: no connection, so no reminder. Loading..."
    assert redactor.text(text) == text
