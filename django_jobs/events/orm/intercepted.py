"""A call of one of Django's methods, held up by a wrapper."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django_jobs.events.handlers import Handler


@dataclass(slots=True)
class Intercepted:
    """Wrappers reach arguments by name, so that those they do not know pass through untouched."""

    original: Callable[..., Any]
    # The index in `args` of each parameter that can be given by position.
    positions: dict[str, int]
    # The method's `self`.
    subject: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Those that listen to the model. There is at least one.
    handlers: tuple[Handler, ...]

    def arguments(self) -> dict[str, Any]:
        """Those that were given, by name."""
        return dict(zip(self.positions, self.args, strict=False), **self.kwargs)

    def proceed(self, subject: Any = None, /, **replaced: Any) -> Any:
        """Call Django's method, with another `self` or other arguments if they are given."""
        args, kwargs = self.args, self.kwargs
        for name, value in replaced.items():
            if (index := self.positions.get(name, len(args))) < len(args):
                args = (*args[:index], value, *args[index + 1 :])
            else:
                kwargs = kwargs | {name: value}
        return self.original(self.subject if subject is None else subject, *args, **kwargs)
