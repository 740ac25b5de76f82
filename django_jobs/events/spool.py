"""Going through any number of rows in bounded memory."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO

# SQLite refuses 1,000 terms in a condition, and MariaDB turns an IN of 1,000 into a join.
PAGE_SIZE = 900


def pages[T](items: Iterable[T]) -> Iterator[list[T]]:
    iterator = iter(items)
    while page := list(islice(iterator, PAGE_SIZE)):
        yield page


class Spool[T]:
    """A list of pages that keeps all but the first in a nameless temporary file."""

    _file: IO[bytes] | None = None

    def __init__(self, items: Iterable[T] = ()) -> None:
        # Each page, or its place in the file.
        self._entries: list[tuple[T] | int] = []
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[T]:
        for entry in self._entries:
            if isinstance(entry, tuple):
                yield entry[0]
            elif self._file:
                self._file.seek(entry)
                yield pickle.load(self._file)

    def append(self, item: T) -> None:
        try:
            data = pickle.dumps(item) if self._entries else None
        except Exception:
            # A custom field's value may be anything.
            data = None
        if data is None:
            self._entries.append((item,))
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._entries.append(self._file.seek(0, os.SEEK_END))
        self._file.write(data)
