"""Typed arguments are converted by annotations that go through `type` aliases too."""

from datetime import date
from decimal import Decimal as Amount
from typing import TYPE_CHECKING, Annotated

import pytest
from django.core.exceptions import ValidationError

from django_jobs.admin.conversion import convert, hint_of

if TYPE_CHECKING:
    from decimal import Decimal
    from fractions import Fraction

pytestmark = pytest.mark.once

TYPED, DAY = "2030-01-02", date(2030, 1, 2)

type Day = Annotated[date, "a note"]
type Days = Day | list[Days] | None
type Many[T] = list[T]
type Money = Decimal
type Name = str
type Quoted = "date"
type Unknown = Fraction


@pytest.mark.parametrize(
    ("hint", "typed", "expected"),
    [
        (Days, [TYPED, [TYPED]], [DAY, [DAY]]),
        (Many[date], [TYPED], [DAY]),
        (Many, [TYPED], [TYPED]),
        (Money, "1.10", Amount("1.10")),
        (int | Name, "007", "007"),
        (Quoted, TYPED, DAY),
        (Unknown, TYPED, TYPED),
    ],
)
def test_an_alias_converts_like_what_it_stands_for(hint, typed, expected):
    assert convert(typed, hint, None) == expected


def test_a_type_variable_converts_like_its_bound():
    def function[T: date](day: T): ...

    hint = hint_of(function, "day")
    assert convert(TYPED, hint, None) == DAY


def test_a_sentinel_in_a_union_lets_nothing_else_through():
    with pytest.raises(ValidationError, match="whole number"):
        convert("abc", int | sentinel("MISSING"), None)
