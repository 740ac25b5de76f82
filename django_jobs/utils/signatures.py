"""The signatures of other people's functions, whose annotations may name what is not imported."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from types import FunctionType
from typing import Any


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Without the annotations where it can be, since any look at those sets off lazy imports."""
    inner = inspect.unwrap(function, stop=_has_own_signature)
    if inspect.isfunction(inner) and not _has_own_signature(inner):
        function = FunctionType(
            inner.__code__, {}, None, inner.__defaults__, inner.__closure__, inner.__kwdefaults__
        )
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def annotation_of(function: Callable[..., Any], parameter: str) -> Any:
    """None if it has none. What is imported only for type checkers is a forward reference."""
    found = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters[parameter]
    return None if found.annotation is found.empty else found.annotation


def _has_own_signature(function: object) -> bool:
    return inspect.ismethod(function) or hasattr(function, "__signature__")
