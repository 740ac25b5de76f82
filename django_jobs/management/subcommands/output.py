"""What the subcommands of `jobs` share: how they are declared, and how they print."""

import json
import math
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, is_dataclass
from datetime import datetime
from shutil import get_terminal_size
from typing import Any

from django.core.management.base import OutputWrapper
from django.utils import timezone

from django_jobs.db.connection import CHUNK_ROWS
from django_jobs.models.fields import to_utc
from django_jobs.monitoring import Count
from django_jobs.serialization.placeholders import Placeholder
from django_jobs.utils.text import one_line, printable

type Options = dict[str, Any]


def add(
    subparsers: Any,
    name: str,
    handler: Callable[[Output, Options], None] | None,
    help: str,
    *,
    reports: bool = False,
) -> ArgumentParser:
    parser: ArgumentParser = subparsers.add_parser(name, help=help, description=help)
    parser.set_defaults(handler=handler)
    if reports:
        parser.add_argument("--json", action="store_true", help="Print JSON.")
    # argparse would take Django's own options only before the subcommand.
    hidden: Options = {"default": SUPPRESS, "help": SUPPRESS}
    parser.add_argument("-v", "--verbosity", type=int, choices=range(4), **hidden)
    for option in ("--settings", "--pythonpath"):
        parser.add_argument(option, **hidden)
    for option in ("--traceback", "--no-color", "--force-color", "--skip-checks"):
        parser.add_argument(option, action="store_true", **hidden)
    return parser


class Output:
    """Prints either for people or as JSON. Users' text is never markup or a terminal escape."""

    def __init__(self, stdout: OutputWrapper, stderr: OutputWrapper, options: Options) -> None:
        self.stdout, self.stderr, self.options = stdout, stderr, options
        self.is_json = bool(options.get("json"))

    def report(self, data: object) -> None:
        if self.is_json:
            self.stdout.write(json.dumps(plain(data), indent=2))

    def line(self, text: str = "") -> None:
        if not self.is_json:
            self.stdout.write(printable(text))

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[Any]], empty: str = "") -> None:
        if self.is_json:
            return
        if not (rows := list(rows)):
            self.line(empty)
            return
        from rich import box
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

        table = Table(
            box=box.SIMPLE_HEAD if any(headers) else None,
            show_header=any(headers),
            show_edge=False,
            pad_edge=False,
            collapse_padding=any(headers),
        )
        cells, least = [[_cell(value) for value in row] for row in rows], -2
        for index, header in enumerate(headers):
            texts = [header, *(row[index] for row in cells)]
            is_number = all(type(row[index]) in (int, Count) for row in rows)
            # People copy names and ids, so only columns of running text give way.
            is_prose = index > 0 and any(" " in text for text in texts[1:])
            longest = max(map(len, texts))
            least += 2 + (min(longest, 12) if is_prose else longest)
            justify: Any = "right" if is_number else "left"
            table.add_column(header, justify=justify, overflow="fold", no_wrap=not is_prose)
        for row in cells:
            table.add_row(*map(Text, row))
        is_terminal = self.stdout.isatty()
        is_styled = (is_terminal or self.options["force_color"]) and not self.options["no_color"]
        # In a pipe, each row stays on one line.
        width = max(get_terminal_size().columns, least) if is_terminal else 10_000
        console = Console(width=width, force_terminal=is_styled)
        with console.capture() as captured:
            console.print(table)
        self.stdout.write("\n".join(line.rstrip() for line in captured.get().splitlines()))

    def progress(self, label: str, chunks: Iterable[list[int]], total: int) -> Iterable[list[int]]:
        from rich.console import Console
        from rich.progress import track

        if not (self.stderr.isatty() and self.options["verbosity"]):
            return chunks
        steps = math.ceil(total / CHUNK_ROWS)
        return track(chunks, label, steps, console=Console(stderr=True), transient=True)


def plain(value: Any) -> Any:
    """The value as strict JSON can hold it."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, int) and value.bit_length() > 2000:
        return hex(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if is_dataclass(value) and not isinstance(value, Placeholder):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict | frozendict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    return value.isoformat() if isinstance(value, datetime) else str(value)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{timezone.localtime(to_utc(value)):%Y-%m-%d %H:%M:%S}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if type(value) is int:
        return f"{value:,}"
    return "" if value is None else one_line(str(value), 2000)
