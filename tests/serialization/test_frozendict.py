"""A `frozendict` is no `dict`, so each place that looks inside arguments must know it."""

import json
from datetime import date

import pytest

from django_jobs.admin import conversion
from django_jobs.management.subcommands import output
from django_jobs.serialization import codec
from django_jobs.serialization.redactor import MASK, Redactor

pytestmark = pytest.mark.once


def test_it_makes_the_same_key_as_an_equal_dict():
    assert codec.fingerprint(frozendict(b=1, a=2)) == codec.fingerprint({"a": 2, "b": 1})


def test_equal_sets_of_them_make_the_same_key():
    one = {frozendict(a=1, b=2), frozendict(a=2, b=1)}
    other = {frozendict(b=2, a=1), frozendict(b=1, a=2)}
    assert codec.fingerprint(one) == codec.fingerprint(other)


class Settings(frozendict):
    pass


@pytest.mark.parametrize("kind", [frozendict, Settings])
def test_its_secrets_are_masked_also_inside_a_set(kind):
    masked = Redactor().value({kind(password="hunter2hunter2", user="ada")})
    assert masked == {frozendict(password=MASK, user="ada")}


def test_commands_print_it_as_an_object():
    assert json.dumps(output.plain(frozendict(on=date(2030, 1, 2)))) == '{"on": "2030-01-02"}'


def test_the_admin_converts_to_it():
    converted = conversion.convert({"on": "2030-01-02"}, frozendict[str, date], None)
    assert (type(converted), converted) == (frozendict, {"on": date(2030, 1, 2)})
