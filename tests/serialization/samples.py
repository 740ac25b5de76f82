"""A project's own classes, of every kind that a job can carry."""

import enum
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

import pydantic
from django.db import models


class Mode(enum.Enum):
    REHEARSAL = 1
    LIVE = 2


class Colour(enum.Enum):
    RED = 1
    UNSTORABLE = object()


class Right(enum.Flag):
    READ = 1
    WRITE = 2


class Shirt:
    class Size(models.TextChoices):
        LARGE = "l"


class Point(NamedTuple):
    x: Any
    y: Any = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Money:
    amount: Decimal
    mode: Mode = Mode.LIVE


@dataclass
class Invoice:
    total: Any
    lines: list = field(default_factory=list)

    def __post_init__(self):
        self.lines = [*self.lines, "postage"]
        self.count = len(self.lines)

    @cached_property
    def client(self):
        return object()


class Login(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="allow")

    user: str = pydantic.Field(alias="userName")
    phrase: pydantic.SecretStr | None = None
    site: pydantic.HttpUrl | None = None
    home: Path | None = None
    anything: Any = None
    _tries: int = pydantic.PrivateAttr(default=0)

    @pydantic.field_validator("user")
    @classmethod
    def greet(cls, user):
        return f"dear {user}"


class Page[T](pydantic.BaseModel):
    items: list[T]


class Numbers(pydantic.RootModel[list[int]]):
    pass


class Email(str):
    __slots__ = ()


class Cents(int):
    def __new__(cls, euros):
        return super().__new__(cls, euros * 100)


class Metres(float):
    pass


class Price(Decimal):
    pass


class Moment(datetime):
    pass


class Ticket(UUID):
    pass


class Basket(dict):
    pass
