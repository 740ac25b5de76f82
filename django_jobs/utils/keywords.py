"""Naming the keyword argument that was meant, for those who are used to another queue's."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from django_jobs.utils.text import did_you_mean

_OUR_WORDS = {
    "queue": ("queue_name",),
    **dict.fromkeys(["countdown", "delay", "eta"], ("run_after", "after")),
}


def suggests_keywords[F: Callable[..., Any]](method: F) -> F:
    """Unlike `**kwargs`, this leaves type checkers the method's real signature."""
    known = list(inspect.signature(method).parameters)[1:]
    label = method.__qualname__.removesuffix(".__init__")

    @wraps(method)
    def checked(*args: Any, **kwargs: Any) -> Any:
        for name in kwargs:
            if name not in known:
                ours = next((word for word in _OUR_WORDS.get(name, ()) if word in known), name)
                hint = did_you_mean(ours, known) or f" It takes {', '.join(known)}."
                raise TypeError(f"{label}() has no argument {name!r}.{hint}")
        return method(*args, **kwargs)

    return cast(F, checked)
