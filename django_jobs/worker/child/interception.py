"""Hearing of it when a job changes its process, so that other jobs need not be checked."""

import os
import sys
import traceback
from collections.abc import Callable, Iterable
from functools import update_wrapper
from types import ModuleType
from typing import Any


class _Announced:
    """Stands in for a built-in function. Like that, and unlike a `def`, it binds no `self`."""

    def __init__(self, function: Callable[..., Any], announce: Callable[[], None]) -> None:
        self._function, self._announce = function, announce
        update_wrapper(self, function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._function(*args, **kwargs)
        finally:
            self._announce()

    def __reduce__(self) -> str:
        return self._function.__name__


def watch_calls(functions: Iterable[Callable[..., Any]], on_call: Callable[[], None]) -> None:
    """Replace these built-in functions in every module that has them, under whatever name."""
    stand_ins = {id(function): _Announced(function, on_call) for function in functions}
    # Looking into a module of another type might load it.
    for module in [each for each in list(sys.modules.values()) if type(each) is ModuleType]:
        for name, value in list(vars(module).items()):
            if id(value) in stand_ins:
                setattr(module, name, stand_ins[id(value)])
    os.supports_fd.update([stand_ins[id(each)] for each in os.supports_fd if id(each) in stand_ins])


def watch_environment(before: dict[str, str | None], on_change: Callable[[], None]) -> None:
    """Have `os.environ` note in `before` the old value of each variable that a job changes.

    What a module sets while it is imported must stay, since it will not be imported again.
    """
    base: Any = type(os.environ)

    def note(name: str) -> None:
        frames = traceback.walk_stack(sys._getframe())
        if any(frame.f_code.co_name == "_find_and_load" for frame, _ in frames):
            before.pop(name, None)
        else:
            before.setdefault(name, os.environ.get(name))
            on_change()

    class Environ(base):  # type: ignore[misc]
        def __setitem__(self, name: str, value: str) -> None:
            note(name)
            super().__setitem__(name, value)

        def __delitem__(self, name: str) -> None:
            note(name)
            super().__delitem__(name)

    os.environ.__class__ = Environ
