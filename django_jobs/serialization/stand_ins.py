"""A copy of an exception that holds nothing but masked text.

Log handlers and error trackers read more than an exception's message: its arguments, attributes,
notes and causes, and the local variables of every frame of its traceback. The copy has the same
names, chain, files and line numbers, but no attributes and no variables.
"""

import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from types import FrameType, FunctionType, TracebackType
from typing import Any

type Mask = Callable[[str], str]


def texts_of(error: BaseException) -> Iterator[str]:
    """All that a formatter could print of an exception and of those linked to it."""
    for linked in _family(error):
        yield from (_safely(str, linked), _safely(repr, linked), *_notes(linked))


def copy(error: BaseException, mask: Mask) -> BaseException:
    family = _family(error)
    copies: dict[int, BaseException] = {}

    def copy_of(original: BaseException) -> BaseException:
        if id(original) not in copies:
            if isinstance(original, BaseExceptionGroup):
                members = [copy_of(member) for member in original.exceptions]
                copies[id(original)] = BaseExceptionGroup(mask(original.message), members)
            else:
                copies[id(original)] = _bare_copy(original, mask)
        return copies[id(original)]

    for original in family:
        cause, context = original.__cause__, original.__context__
        attributes: dict[str, Any] = {
            "__cause__": None if cause is None else copy_of(cause),
            "__context__": None if context is None else copy_of(context),
            "__suppress_context__": original.__suppress_context__,
            "__traceback__": _without_variables(original.__traceback__),
        }
        if notes := _notes(original):
            attributes["__notes__"] = list(map(mask, notes))
        for name, value in attributes.items():
            # The class may be a frozen dataclass.
            BaseException.__setattr__(copy_of(original), name, value)
    return copy_of(error)


def _family(error: BaseException) -> list[BaseException]:
    family, seen = [error], {id(error)}
    for member in family:
        grouped = member.exceptions if isinstance(member, BaseExceptionGroup) else ()
        for linked in (member.__cause__, member.__context__, *grouped):
            if linked is not None and id(linked) not in seen:
                seen.add(id(linked))
                family.append(linked)
    return family


def _bare_copy(error: BaseException, mask: Mask) -> BaseException:
    """Of the same class, if that can print the masked message without the error's attributes."""
    kind, message = type(error), mask(_safely(str, error))
    texts = tuple(mask(argument) for argument in error.args if type(argument) is str)
    for arguments in (texts, (message,)):
        with suppress(Exception):
            same = kind.__new__(kind)
            BaseException.__setattr__(same, "args", arguments)
            if str(same) == message and repr(same) and traceback.format_exception_only(same):
                return same
    return _namesake(kind.__module__, kind.__qualname__)(message)


@lru_cache(maxsize=256)
def _namesake(module: str, qualname: str) -> type[Exception]:
    names = {"__module__": module, "__qualname__": qualname}
    return type(qualname.rpartition(".")[2], (Exception,), names)


def _notes(error: BaseException) -> list[str]:
    notes = vars(error).get("__notes__", ())
    return [_safely(str, note) for note in (notes if isinstance(notes, list | tuple) else [notes])]


def _safely(show: Callable[[object], str], value: object) -> str:
    try:
        return show(value)
    except Exception:
        return f"<its __{show.__name__}__ raised>"


def _without_variables(frames: TracebackType | None) -> TracebackType | None:
    copied = None
    for frame, line in reversed(list(traceback.walk_tb(frames))):
        # With no instruction (-1), formatters go by the line number that is given here.
        copied = TracebackType(copied, _empty_frame(frame, line or 0), -1, line or 0)
    return copied


def _empty_frame(frame: FrameType, line: int) -> FrameType:
    """A generator that has not started is the one way to a frame with no caller behind it."""
    code = _nothing.__code__.replace(
        co_filename=frame.f_code.co_filename,
        co_name=frame.f_code.co_name,
        co_qualname=frame.f_code.co_qualname,
        co_firstlineno=line,
    )
    empty: FrameType = FunctionType(code, {"__name__": frame.f_globals.get("__name__")})().gi_frame
    return empty


def _nothing() -> Iterator[None]:
    yield
