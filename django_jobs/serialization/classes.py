"""Naming a class in stored text, and finding it again without trusting that text.

A class is stored as "module:qualified.name". Anyone who can edit a row can put any name there, so a
module is imported only if it belongs to the project, or if the name carries a signature made with
SECRET_KEY, which shows that the project itself once held an object of that class.
"""

import types
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from typing import Any, cast

from django.conf import settings
from django.utils.crypto import constant_time_compare, salted_hmac

from django_jobs.exceptions import PayloadError
from django_jobs.utils.project import globals_of, in_project


@lru_cache(maxsize=1024)
def name_of(kind: type) -> tuple[str, str]:
    """The class's path and, if it needs one, its signature."""
    generic = vars(kind).get("__pydantic_generic_metadata__", {})
    if generic.get("origin") and all(map(_is_usable_parameter, generic["args"])):
        # `Page[Order]` exists only in a process that has asked for it.
        path, signature = name_of(generic["origin"])
        return f"{path}[{','.join(name_of(each)[0] for each in generic['args'])}]", signature
    module, path = kind.__module__, f"{kind.__module__}:{kind.__qualname__}"
    if module in ("__main__", "__mp_main__") or _look_up(path) is not kind:
        raise PayloadError(
            f"no worker could find the class {kind.__qualname__}. "
            "Define it under that name at the top level of a module"
        )
    return path, "" if in_project(module) else _sign(path.partition("[")[0], settings.SECRET_KEY)


def is_trusted(path: str, signature: str) -> bool:
    origin = path.partition("[")[0]
    keys = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS] if signature else []
    is_signed = any(constant_time_compare(signature, _sign(origin, key)) for key in keys)
    return is_signed or in_project(path.partition(":")[0])


def find(path: str, signature: str) -> type:
    if "[" in path and ":" in path.partition("[")[2]:
        return _find_generic(path, signature)
    found, problem = _look_up(path), ""
    if not issubclass(type(found), type) and is_trusted(path, signature):
        try:
            _import(path)
        except (Exception, SystemExit) as error:
            problem = f" ({type(error).__name__} on importing its module)"
        found = _look_up(path)
    if not issubclass(type(found), type):
        raise PayloadError(
            f"The class {path.replace(':', '.')} no longer exists{problem}. If it was renamed or "
            "moved, keep its old name as an alias in its old module, and retry the job."
        )
    kind: type = found
    return kind


def _find_generic(path: str, signature: str) -> type:
    origin_path, _, names = path.removesuffix("]").partition("[")
    origin: Any = find(origin_path, signature)
    parameters = tuple(find(name, "") for name in names.split(","))
    is_generic = "__pydantic_generic_metadata__" in vars(origin)
    if is_generic and is_trusted(path, signature) and all(map(_is_usable_parameter, parameters)):
        with suppress(TypeError):
            return cast(type, origin[parameters])
    raise PayloadError(f"The class {origin.__qualname__} no longer takes these type parameters.")


def _is_usable_parameter(kind: Any) -> bool:
    is_plain = isinstance(kind, type) and "[" not in kind.__qualname__
    return is_plain and (kind.__module__ == "builtins" or in_project(kind.__module__))


def _import(path: str) -> None:
    """Import the class's module, and the class itself if that module has it by a lazy import."""
    name, _, qualname = path.partition(":")
    module, first = import_module(name), qualname.partition(".")[0]
    if type(vars(module).get(first)) is types.LazyImportType:
        getattr(module, first)


def _look_up(path: str) -> Any:
    # Through the namespaces, since getattr() could run a module's or a metaclass's __getattr__.
    module, _, qualname = path.partition(":")
    first, *others = qualname.split(".")
    found = globals_of(module).get(first)
    for name in others:
        found = vars(found).get(name) if issubclass(type(found), type) else None
    return found


def _sign(path: str, key: str | bytes) -> str:
    return salted_hmac("django_jobs.classes", path, key, algorithm="sha256").hexdigest()[:24]
