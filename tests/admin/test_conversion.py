"""Typed arguments are converted by annotations that go through `type` aliases too."""

from datetime import date
from typing import Annotated

import pytest

from django_jobs.admin.conversion import convert

pytestmark = pytest.mark.once

type Day = Annotated[date, "a note"]
type Days = Day | list[Days] | None
type Unknown = ForTypeCheckers  # noqa: F821


def test_an_alias_converts_like_what_it_stands_for():
    day = date(2030, 1, 2)
    assert convert(["2030-01-02", ["2030-01-02"]], Days, None) == [day, [day]]


def test_an_alias_of_a_name_that_is_not_imported_leaves_the_value_as_typed():
    assert convert("2030-01-02", Unknown, None) == "2030-01-02"
