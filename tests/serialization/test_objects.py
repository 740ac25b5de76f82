import enum
import json
import sys
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC
from decimal import Decimal
from http import HTTPStatus
from importlib import import_module
from ipaddress import ip_address, ip_interface
from pathlib import Path, PureWindowsPath
from time import gmtime
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest
from django.http import QueryDict
from django.utils.safestring import mark_safe
from rest_framework import serializers

from django_jobs import PayloadError
from django_jobs.serialization import codec
from django_jobs.testing import run_jobs
from tests.apps.core import jobs
from tests.apps.core.models import Note
from tests.serialization import samples
from tests.serialization.samples import Colour, Invoice, Login, Mode, Money, Point, Right, Shirt

pytestmark = pytest.mark.once

VALUES = [
    *(Mode.LIVE, Colour.UNSTORABLE, Right.READ | Right.WRITE, Right(0), Shirt.Size.LARGE),
    *(HTTPStatus.GONE, urlsplit("https://example.com/a?b"), Point(1, Point(Mode.LIVE))),
    *(Money(amount=Decimal("1.10")), Invoice(Money(amount=Decimal(2)), [Point(1)])),
    Login(userName="Ann", phrase="sesame", site="https://example.com", home="/tmp", more=Mode.LIVE),
    *(Login(userName="Bo", anything=(Point(1), {2})), samples.Numbers([1, 2])),
    *(samples.Page[int](items=[1]), samples.Page[Login](items=[Login(userName="Cy")])),
    *(Path("a b/ü.txt"), PureWindowsPath("C:/a"), ip_address("::1"), ip_interface("10.0.0.1/8")),
    *(mark_safe("<b>"), samples.Email("a@example.com"), samples.Cents(2), samples.Metres(1.5)),
    *(samples.Price("1.10"), samples.Moment(2027, 1, 2, tzinfo=UTC), samples.Ticket(int=5)),
    *(samples.Basket(a=Mode.LIVE), QueryDict("a=1&a=2&b=")),
    *({Mode.LIVE: [Point(1)], Point(2): 1}, {Mode.LIVE}, frozenset({Money(amount=Decimal(1))})),
]  # fmt: skip


def there_and_back(value):
    return codec.loads(codec.dumps(value))


def test_arguments_and_results_keep_their_type_and_value(db):
    jobs.received.clear()
    rows = [jobs.echo.enqueue(value) for value in VALUES]
    run_jobs()
    for value, row, argument in zip(VALUES, rows, jobs.received, strict=True):
        row.refresh_from_db()
        for arrived in (argument, row.args[0], row.result):
            assert (type(arrived), arrived, repr(arrived)) == (type(value), value, repr(value))


def test_a_payload_can_be_rewritten_without_loading_its_objects():
    text = codec.dumps(VALUES)
    assert codec.dumps(codec.loads(text, codec.unloaded)) == text


def test_a_record_inside_an_object_is_loaded_afresh(db):
    text = codec.dumps(Invoice(Note.objects.create(text="before")))
    Note.objects.update(text="after")
    assert codec.loads(text).total.text == "after"


def test_attributes_that_are_no_fields_travel_but_cached_properties_do_not():
    invoice, login = Invoice(1), Login(userName="Ann")
    login._tries = 3
    assert invoice.client
    assert vars(there_and_back(invoice)) == {"total": 1, "lines": ["postage"], "count": 1}
    assert there_and_back(login)._tries == 3
    assert there_and_back(login).model_dump(exclude_unset=True) == {"user": "dear Ann"}


def test_a_librarys_dict_or_list_arrives_as_an_equal_plain_one():
    class Person(serializers.Serializer):
        name = serializers.CharField()

    reordered, invalid = OrderedDict(a=1, b=2), Person(data={})
    reordered.move_to_end("a")
    assert not invalid.is_valid()
    values = [reordered, defaultdict(list, a=[1]), Counter("aa"), invalid.errors]
    values += [Person({"name": "Ann"}).data, Person([{"name": "Ann"}], many=True).data]
    assert repr(there_and_back(values)) == repr(json.loads(json.dumps(values)))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: enum.Enum("Local", "A").A, "no worker could find the class Local"),
        (lambda: make_dataclass("Local", ["a"])(1), "no worker could find the class Local"),
        (lambda: type("Local", (str,), {})("a"), "no worker could find the class Local"),
        (gmtime, "struct_time cannot be stored"),
        (lambda: Invoice(object()), "type object"),
        (lambda: Invoice, "type type"),
    ],
)
def test_what_would_not_arrive_as_it_is_sent_is_refused(make, reason):
    with pytest.raises(PayloadError, match=reason):
        codec.dumps(make())


def test_a_renamed_class_fails_its_job_until_it_has_an_alias(db, monkeypatch):
    row = jobs.echo.enqueue(Point(1))
    monkeypatch.delattr(samples, "Point")
    run_jobs(raise_errors=False)
    row.refresh_from_db()
    assert (row.state, row.attempts) == ("failed", 1)
    assert "The class tests.serialization.samples.Point no longer exists." in row.last_error
    assert repr(row.args) == "[Point(x=1, y=0)]"

    class Place(NamedTuple):
        x: int
        y: int

    monkeypatch.setattr(samples, "Point", Place, raising=False)
    row.retry()
    run_jobs()
    assert type(jobs.received[-1]) is Place


def test_a_field_that_a_deploy_added_takes_its_default(monkeypatch):
    @dataclass
    class Newer:
        total: int
        notes: list = field(default_factory=list)

    text = codec.dumps(Invoice(1))
    monkeypatch.setattr(samples, "Invoice", Newer)
    assert codec.loads(text) == Newer(1, [])


@pytest.mark.parametrize(
    ("value", "newer", "reason"),
    [
        (Mode.LIVE, enum.Enum("Mode", "REAL"), "it has no member LIVE"),
        (Invoice(1), make_dataclass("Invoice", ["sum"]), 'its field "sum" is new'),
        (Point(1), NamedTuple("Point", [("x", int)]), 'it has no field "y" any more'),
        (Point(1), make_dataclass("Point", ["x", "y"]), "it is another kind of class now"),
    ],
)
def test_a_class_that_no_longer_fits_says_how(monkeypatch, value, newer, reason):
    text = codec.dumps(value)
    monkeypatch.setattr(samples, type(value).__name__, newer)
    with pytest.raises(PayloadError, match=reason):
        codec.loads(text)


@pytest.fixture
def library(tmp_path, monkeypatch):
    """A module outside the project, whose `calls` lists the code of its own that has run."""
    (tmp_path / "a_library.py").write_text(
        "from dataclasses import dataclass, field\n"
        "calls = []\n"
        "def __getattr__(name): calls.append(name); raise AttributeError(name)\n"
        "@dataclass\n"
        "class Thing:\n"
        "    size: int = field(default_factory=lambda: calls.append('default'))\n"
        "    def __post_init__(self): calls.append('init')\n"
        "@dataclass\n"
        "class Folder:\n"
        "    def __del__(self): calls.append('del')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield "a_library"
    sys.modules.pop("a_library", None)


def stored(*parts):
    return json.dumps({"$": "object", "v": parts})


def test_an_edited_row_imports_nothing_from_outside_the_project(library):
    for signature in ("", "0" * 24, codec.Packer().pack(HTTPStatus.OK)["v"][3]):
        with pytest.raises(PayloadError, match="no longer exists"):
            codec.loads(stored("fields", f"{library}:Thing", {"size": 1}, signature))
    assert library not in sys.modules


def test_an_edited_row_calls_nothing_from_outside_the_project(library):
    module = import_module(library)
    module.calls.clear()
    paths = [f"{library}:{name}" for name in ("Thing", "Folder", "lazy", "field")]
    for path in [*paths, "builtins:dict", "io:StringIO", f"{samples.__name__}:Path"]:
        for kind in ("enum", "namedtuple", "fields", "text", "lists", "subclass", "other"):
            with pytest.raises(PayloadError):
                codec.loads(stored(kind, path, {}))
    assert module.calls == []


def test_a_librarys_class_that_the_project_sent_is_imported_when_needed(library):
    text = codec.dumps(import_module(library).Thing(3))
    del sys.modules[library]
    assert codec.loads(text).size == 3


def test_a_key_is_the_same_for_equal_values_as_it_has_always_been():
    values = [Shirt.Size.LARGE, HTTPStatus.GONE, mark_safe("<b>"), OrderedDict(b=1, a=2)]
    assert codec.fingerprint(values) == '["l",410,"<b>",{"a":2,"b":1}]'
    unloaded = codec.loads(codec.dumps(values), codec.unloaded)
    assert codec.fingerprint(unloaded) == codec.fingerprint(values)


def test_a_key_tells_apart_what_arrives_differently():
    values = [Mode.REHEARSAL, Colour.RED, 1, Point(1, 2), (1, 2), Path("a"), "a"]
    assert len(set(map(codec.fingerprint, values))) == len(values)
