"""A scheduled management command, as a job. The command line stays in the code."""

from __future__ import annotations

import io
import re
import shlex
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from itertools import pairwise
from typing import Any

from django.core.management import CommandError, call_command

from django_jobs.api import conf
from django_jobs.api.definitions import JobDefinition
from django_jobs.api.options import SHAREABLE
from django_jobs.serialization.masking import MASK, is_secret

OPTIONS = {*SHAREABLE, "limit"}
MAX_OUTPUT = 80_000


class _Output(io.TextIOBase):
    """Keeps the end of what a command writes."""

    encoding = "utf-8"

    def __init__(self) -> None:
        # A character can take twelve bytes in the stored result.
        self.room = min(MAX_OUTPUT, conf.get().max_payload // 13 + 1)
        self.kept = ""

    def write(self, text: str) -> int:
        self.kept = (self.kept + text)[-self.room - 1 :]
        return len(text)

    def tail(self, size: int) -> str:
        return self.kept if len(self.kept) <= size else f"[...] {self.kept[-size:]}"


_output: ContextVar[_Output | None] = ContextVar("django_jobs.output", default=None)


class _Tap:
    """Stands in for `sys.stdout`. `redirect_stdout` would also catch the jobs on other threads."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        output = _output.get()
        return getattr(output if output and name == "write" else self.stream, name)


def split(command: str | Sequence[str]) -> list[str]:
    argv = shlex.split(command) if isinstance(command, str) else list(map(str, command))
    while argv and re.fullmatch(r"(.*/)?(python[\d.]*|manage\.py|django-admin)", argv[0]):
        del argv[0]
    if not argv:
        raise ValueError('command must name a management command, like "refresh_rates --all".')
    return argv


def shown(argv: Sequence[str]) -> str:
    words = []
    for before, word in pairwise(["", *argv]):
        name, equals, _ = word.partition("=")
        if equals and is_secret(name):
            words.append(f"{name}={MASK}")
        elif re.fullmatch(r"-[^=]+", before) and is_secret(before) and not word.startswith("--"):
            words.append(MASK)
        else:
            words.append(shlex.quote(word))
    return " ".join(words)


def define(name: str, argv: Sequence[str], options: dict[str, Any]) -> JobDefinition[[], str]:
    def run_command() -> str:
        output = _Output()
        if not isinstance(sys.stdout, _Tap):
            sys.stdout = _Tap(sys.stdout)
        token = _output.set(output)
        try:
            _call(argv, output)
        except BaseException as error:
            if text := output.tail(min(5000, output.room)):
                error.add_note(f"The command's output:\n{text}")
            raise
        finally:
            _output.reset(token)
        return output.tail(output.room)

    given: Any = {"name": name, "max_attempts": 1, **options}
    return JobDefinition(run_command, given)


def _call(argv: Sequence[str], output: _Output) -> None:
    try:
        call_command(*argv, stdout=output, stderr=output, no_color=True)
    except SystemExit as stop:
        if stop.code:
            raise CommandError(f"{argv[0]} exited with {stop.code!r}.") from stop
