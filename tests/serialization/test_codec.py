import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.utils.functional import SimpleLazyObject, lazy
from django.utils.translation import gettext_lazy
from hypothesis import given, settings
from hypothesis import strategies as st

from django_jobs import PayloadError
from django_jobs.models import Job
from django_jobs.serialization import codec, payload
from django_jobs.testing import run_jobs
from tests.apps.core import jobs
from tests.apps.core.models import Note

VALUES = [
    *(None, True, 0, -(2**70), 1e16, -0.0, math.inf, math.nan),
    *("", "a\0b", "\ud800", "\ud83d" + "\ude00", "Müller \U0001f4a5"),
    *("%s %(x)s \\ ' \"", '{"$":"record"'),
    *(b"\0\xff", Decimal("1.10"), Decimal("NaN"), UUID(int=5), timedelta(-1, 2, 3)),
    *(date(2027, 1, 2), time(2, 30, 0, 5), time(2, 30, tzinfo=UTC), datetime(2027, 1, 2, 3, 4)),
    datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Amsterdam")),
    datetime(2027, 1, 2, tzinfo=timezone(timedelta(hours=-3, minutes=-30))),
    *((1, [2, (3,)]), {1}, frozenset({(1, 2)}), [], {}, {"b": 1, "a": 2}),
    *(frozendict(b=[1], a=frozendict()), frozendict({"$": 1, 2: 3}), {frozendict(a=1): 2}),
    {1: "int", (2, 3): "tuple", None: "none", "1": "text"},
    *({"$": "tuple", "v": [1]}, {"$": "record", "v": ["auth.user", 1, "default"]}),
]  # fmt: skip


def test_every_type_comes_back_as_it_went_in(db):
    jobs.received.clear()
    rows = [jobs.echo.enqueue(value) for value in VALUES]
    run_jobs()
    for value, row, argument in zip(VALUES, rows, jobs.received, strict=True):
        row.refresh_from_db()
        assert [ascii(argument), ascii(row.args[0]), ascii(row.result)] == [ascii(value)] * 3
        assert type(value) is not str or argument == value


def test_an_integer_too_long_to_print(db):
    row = jobs.echo.enqueue(7**20_000)
    assert Job.objects.get(pk=row.pk).args == [7**20_000]


hashables = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(st.characters()),
    st.sampled_from(["$", "v"]),
    st.binary(),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.dates(),
    st.times(),
    st.datetimes(),
    st.timedeltas(),
)
values = st.recursive(
    hashables | st.sets(hashables),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(hashables, inner),
    max_leaves=12,
)


@pytest.mark.once
@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(values)
def test_any_value_survives_the_trip_as_ascii(value):
    text = codec.dumps(value)
    assert text.isascii() and "\0" not in text
    assert codec.loads(text) == value
    assert codec.dumps(codec.loads(text)) == text


@pytest.mark.once
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text() | st.integers() | st.booleans(), max_size=3),
    st.dictionaries(st.sampled_from(["a", "é", "$", "b c"]), st.text() | st.integers()),
)
def test_the_short_cut_for_plain_arguments_writes_what_the_codec_would(args, kwargs):
    assert payload.encode(args, kwargs, {}) == codec.dumps([args, kwargs])


@pytest.mark.once
def test_a_lazy_value_arrives_as_what_it_stands_for():
    values = [gettext_lazy("Hi"), lazy(lambda: 7, int)(), SimpleLazyObject(lambda: {"a": 1})]
    assert repr(codec.loads(codec.dumps(values))) == "['Hi', 7, {'a': 1}]"


def cyclic():
    value = []
    value.append(value)
    return value


def nested(depth, width=1):
    value = []
    for _ in range(depth):
        value = [value] * width
    return value


@pytest.mark.once
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (cyclic, "contains itself"),
        (lambda: nested(10_000), "nested over 100"),
        (lambda: nested(60, width=2), "MAX_PAYLOAD"),
        (lambda: "x" * 100_000_000, "MAX_PAYLOAD"),
        (lambda: "\0" * 500_000, "MAX_PAYLOAD"),
        (object, "type object"),
        (lambda: {"deep": [Note()]}, "Note is not saved"),
        (lambda: Note.objects.all(), "type QuerySet"),
    ],
)
def test_what_cannot_be_stored_is_refused_by_name(db, make, reason):
    with pytest.raises(PayloadError, match=f'"self".*{reason}'):
        jobs.shadowing.enqueue("fine", make(), priority=1)
    assert not Job.objects.exists()


def test_a_record_is_loaded_afresh(db):
    jobs.received.clear()
    record = Note.objects.create(text="before")
    row = jobs.echo.enqueue(SimpleLazyObject(lambda: record))
    Note.objects.update(text="after")
    run_jobs()
    assert jobs.received[0].text == "after"
    assert Job.objects.about(record).get() == Job.objects.about(Note, str(record.pk)).get() == row
    assert Job.objects.get().result == record


def test_a_job_whose_record_is_gone_fails_at_once_and_still_opens(db):
    record = Note.objects.create()
    row, pk = jobs.echo.enqueue(record), record.pk
    record.delete()
    run_jobs(raise_errors=False)
    row.refresh_from_db()
    assert (row.state, row.attempts) == ("failed", 1)
    assert row.last_error == f"The record core.note {pk} no longer exists."
    assert repr(row.args) == f"[<core.note {pk}>]"


def test_a_deleted_record_is_refused_as_deleted(db):
    record = Note.objects.create()
    record.delete()
    with pytest.raises(PayloadError, match="this Note was deleted"):
        jobs.echo.enqueue(record)
