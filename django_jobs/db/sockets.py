"""The socket under a database connection: noticing a server that has vanished, and hanging up."""

import socket
from contextlib import suppress
from typing import Any

# With these, the system gives up on a server that acknowledges nothing after 11 s at most, whether
# we are sending or waiting for an answer. Not every system has every option.
_KEEPALIVE = {
    "TCP_KEEPIDLE": 5,
    "TCP_KEEPALIVE": 5,
    "TCP_KEEPINTVL": 2,
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": 10_000,
}
# libpq's own options for the same. A project that sets one of them has made its choice.
_CHOSEN = ("keepalives", "tcp_user_timeout")


def duplicate(raw: Any) -> socket.socket | None:
    """A second handle on the driver's socket, which stays valid whatever the driver does."""
    with suppress(Exception):
        return socket.fromfd(raw.fileno(), socket.AF_INET, socket.SOCK_STREAM)
    return None


def keep_alive(db: Any) -> None:
    """Have the system probe the server, which MySQL's drivers have no option for."""
    if any(name.startswith(_CHOSEN) for name in db.settings_dict["OPTIONS"]):
        return
    if db.vendor != "sqlite" and (handle := duplicate(db.connection)):
        with handle:
            for name, value in _KEEPALIVE.items():
                # A Unix socket refuses them, and needs none.
                with suppress(OSError, AttributeError):
                    handle.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
            with suppress(OSError):
                handle.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)


def hang_up(handle: socket.socket | None) -> None:
    """Make the statement that another thread is waiting for raise."""
    if handle:
        with suppress(OSError):
            handle.shutdown(socket.SHUT_RDWR)
