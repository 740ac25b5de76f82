"""The three connections that all the threads of a worker's supervisor share.

Django gives each thread a connection object. Here that object borrows one of three real
connections at its first query, and gives it back when it is closed, which a `Service` does after
each step. One connection is the heartbeat's and one mainly the claimer's, so neither waits for slow
work. If the server has no room for all three, the threads make do with those that are open.

When one connection turns out to be dead or read-only, the others probably lead to the same server.
So all are replaced at their next use, which moves the whole worker to a new primary.
"""

import enum
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.db import Error

from django_jobs.db import sockets
from django_jobs.internals import connections

# Seconds after which any of a worker's connections is replaced. This lets a changed address take
# effect, and frees the memory that a server keeps for each session.
MAX_AGE = 600
# Seconds for which the open connections have to do, once the server has refused another.
RETRY_AFTER = 5
# Seconds for which punctual work waits behind slow work, before it takes the claimer's connection.
PATIENCE = 0.5
# A thread that holds a connection this long, busy with something else, is left to keep it.
HELD_TOO_LONG = 10


class Role(enum.Enum):
    HEARTBEAT = enum.auto()
    CLAIMING = enum.auto()
    RECORDING = enum.auto()
    # Other background work: PUNCTUAL must be on time to the second, and SLOW may take a while.
    PUNCTUAL = enum.auto()
    SLOW = enum.auto()


# The slots that each role uses, best first: 0 is the heartbeat's, 1 the claimer's and 2 the rest's.
# `_ALLOWED` applies in place of `_USUAL` while the server refuses connections.
_USUAL: dict[Role, tuple[int, ...]]
_USUAL = {Role.HEARTBEAT: (0,), Role.CLAIMING: (1,), Role.RECORDING: (2, 1)}
_USUAL |= {Role.PUNCTUAL: (2,), Role.SLOW: (2,)}
_ALLOWED: dict[Role, tuple[int, ...]] = dict.fromkeys(Role, (2, 1))
_ALLOWED |= {Role.HEARTBEAT: (0, 2, 1), Role.CLAIMING: (1, 2)}


@dataclass(eq=False)
class _Slot:
    raw: Any = None
    handle: socket.socket | None = None
    opened_at: float = 0
    holder: threading.Thread | None = None
    held_since: float = 0

    def close(self) -> None:
        raw, handle, self.raw, self.handle = self.raw, self.handle, None, None
        for each in filter(None, (raw, handle)):
            with suppress(Exception):
                each.close()


class SharedConnections:
    def __init__(self, on_outage: Callable[[], None]) -> None:
        """`on_outage` is called whenever the database is found to be away, or to have moved."""
        self._on_outage = on_outage
        self._slots = [_Slot() for _ in range(3)]
        self._changed = threading.Condition()
        self._waiting: dict[threading.Thread, Role] = {}
        self._moved_at = self._refused_at = float("-inf")
        self._is_closed = False

    def adopt(self, db: Any, role: Role) -> None:
        """Make this thread's connection object borrow instead of connecting."""
        connections.replace_connect(db, partial(self._borrow, db, role))

    def move(self) -> None:
        """Replace every connection before it is used again."""
        self._moved_at = time.monotonic()
        self._on_outage()

    def hang_up_if_silent(self, seconds: float) -> None:
        """End all statements if the heartbeat's has had no answer for this long.

        This covers what keepalives cannot see, such as a proxy whose server is gone.
        """
        with self._changed:
            slot, now = self._slots[0], time.monotonic()
            if not (slot.holder and slot.raw and now - slot.held_since > seconds):
                return
            slot.held_since = now
            for each in self._slots:
                sockets.hang_up(each.handle)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            for slot in self._slots:
                if slot.holder:
                    sockets.hang_up(slot.handle)
                else:
                    slot.close()

    def _borrow(self, db: Any, role: Role, connect: Callable[[], None]) -> None:
        slot = self._take(role)
        max_age = min(db.settings_dict["CONN_MAX_AGE"] or MAX_AGE, MAX_AGE)
        if slot.opened_at < max(self._moved_at, time.monotonic() - max_age):
            slot.close()
        connections.replace_close(db, partial(self._give_back, db, slot))
        db.is_on_loan = self._slots[_USUAL[role][0]] is not slot
        if slot.raw:
            connections.attach(db, slot.raw)
            return
        slot.opened_at = time.monotonic()
        try:
            connect()
        except BaseException:
            slot.raw = connections.detach(db)
            slot.close()
            self._refused_at = time.monotonic()
            self._free(slot)
            if not self._open_slots(role):
                self._on_outage()
                raise
            self._borrow(db, role, connect)
        else:
            slot.raw, slot.handle = db.connection, sockets.duplicate(db.connection)
            slot.held_since = time.monotonic()

    def _give_back(self, db: Any, slot: _Slot) -> None:
        is_in_transaction = db.in_atomic_block or not db.autocommit
        if (connections.had_errors(db) or is_in_transaction) and not _answers(db):
            self.move()
        if is_in_transaction or self._is_closed or slot not in self._slots:
            slot.close()
        self._free(slot)

    def _take(self, role: Role) -> _Slot:
        thread, asked_at = threading.current_thread(), time.monotonic()
        with self._changed:
            self._waiting[thread] = role
            while not (slot := self._offered_to(thread)):
                self._changed.wait(PATIENCE)
                waited = time.monotonic() - asked_at
                if role is Role.PUNCTUAL and waited >= PATIENCE:
                    self._waiting[thread] = Role.RECORDING
                if waited > HELD_TOO_LONG:
                    self._write_off(self._choices(role)[0])
            del self._waiting[thread]
            slot.holder, slot.held_since = thread, time.monotonic()
            return slot

    def _offered_to(self, thread: threading.Thread) -> _Slot | None:
        """Threads are served in the order in which they asked, so a busy one starves no other."""
        offered: list[_Slot] = []
        for waiting, role in self._waiting.items():
            free = [slot for slot in self._choices(role) if not (slot.holder or slot in offered)]
            if waiting is thread:
                return free[0] if free else None
            offered += free[:1]
        return None

    def _choices(self, role: Role) -> list[_Slot]:
        if time.monotonic() - self._refused_at < RETRY_AFTER and (usable := self._open_slots(role)):
            return usable
        return [self._slots[number] for number in _USUAL[role]]

    def _open_slots(self, role: Role) -> list[_Slot]:
        slots = [self._slots[number] for number in _ALLOWED[role]]
        return [slot for slot in slots if slot.raw and slot.opened_at >= self._moved_at]

    def _write_off(self, slot: _Slot) -> None:
        """Replace a slot whose holder hangs outside the database, as a signal's receiver may."""
        is_overdue = time.monotonic() - slot.held_since > HELD_TOO_LONG
        if slot.holder and is_overdue and not is_waiting_for_database(slot.holder):
            self._slots[self._slots.index(slot)] = _Slot()

    def _free(self, slot: _Slot) -> None:
        with self._changed:
            slot.holder = None
            self._changed.notify_all()


def is_waiting_for_database(thread: threading.Thread) -> bool:
    """Whether the thread is in a statement, or waits for a connection."""
    frame = sys._current_frames().get(thread.ident or 0)
    modules = (each.f_globals.get("__name__", "") for each, _ in traceback.walk_stack(frame))
    return bool(frame) and any(
        name.startswith(("django.db.backends.", __name__)) for name in modules
    )


def _answers(db: Any) -> bool:
    with suppress(Error):
        return bool(db.is_usable())
    return False
