"""Slips in a middleware or a context, which would fail every job or be silently ignored."""

import difflib
import inspect
from collections.abc import Iterable, Mapping

from django_jobs.utils.signatures import signature_of


def check_methods(instance: object, methods: Mapping[str, tuple[str, ...]]) -> None:
    """Raise TypeError if one of these methods, given with their parameters, could not work."""
    kind = type(instance)
    for name, parameters in methods.items():
        if not hasattr(instance, name):
            callables = (other for other in dir(kind) if callable(getattr(kind, other, None)))
            refuse_near_name(kind, name, (other for other in callables if other not in methods))
            continue
        method, label = getattr(instance, name), f"{kind.__name__}.{name}"
        if inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(
            inspect.unwrap(method)
        ):
            raise TypeError(f"{label} must be a plain def. It serves async jobs too.")
        if inspect.isgeneratorfunction(method):
            is_layer = name in ("around", "restore")
            fix = "Decorate it with @contextmanager." if is_layer else "Remove its yield."
            raise TypeError(f"{label} is a generator. {fix}")
        try:
            signature_of(method).bind(*parameters)
        except ValueError:
            # A built-in function may not tell what it takes.
            continue
        except TypeError:
            wanted = ", ".join(["self", *parameters])
            raise TypeError(f"{label} must be defined as {name}({wanted}).") from None


def refuse_near_name(kind: type, missing: str, names: Iterable[str]) -> None:
    public = [name for name in names if not name.startswith("_")]
    for near in difflib.get_close_matches(missing, public, n=1, cutoff=0.85):
        raise TypeError(
            f'{kind.__name__}.{near} would be ignored. Did you mean "{missing}"? '
            "If not, start its name with an underscore."
        )
