"""System checks that a declaration counts once in every process.

`watch()` and `schedule()` take effect by being run. Every process runs what is imported at
start-up, but only a web process imports the views, and a module that has two names is run twice.
"""

import ast
import inspect
import logging
import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.urls import get_resolver

from django_jobs.api import discovery
from django_jobs.utils.project import globals_of, settings_package
from django_jobs.utils.text import did_you_mean

logger = logging.getLogger("django_jobs")

_DECLARING = ("watch", "schedule")
_MOVE_THEM = "Move them to the top level of an installed app's jobs.py."
# The modules that declared events while they were being imported, after start-up.
_late_modules: set[str] = set()


def note_declaration(**kwargs: Any) -> None:
    """Receives each declaration of events, and keeps where it was made if that is too late."""
    if not apps.ready:
        return
    frames = [frame for frame in _callers() if not _is_ours(frame)]
    is_class_body = frames[0].f_code.co_name != "<module>" and not (
        frames[0].f_code.co_flags & inspect.CO_OPTIMIZED
    )
    # Events in a class body come with their model, whenever that is imported.
    for frame in () if is_class_body else frames:
        spec = frame.f_globals.get("__spec__")
        if frame.f_code.co_name == "<module>" and getattr(spec, "_initializing", False):
            _late_modules.add(frame.f_globals["__name__"])
            return
    if not is_class_body and any(map(_handles_request, frames)):
        _warn_of_request(f"{frames[0].f_globals.get('__name__')}.{frames[0].f_code.co_qualname}")


@cache
def _warn_of_request(function: str) -> None:
    """For what the check cannot tell by reading, such as a helper that a view calls."""
    logger.warning(
        "%s declared events during a request, so they count only in this process. %s",
        function,
        _MOVE_THEM,
    )


def _handles_request(frame: FrameType) -> bool:
    return "request" in frame.f_code.co_varnames[: frame.f_code.co_argcount]


def check_layout() -> Iterator[checks.CheckMessage]:
    if getattr(settings, "ROOT_URLCONF", None):
        # Django's own checks report a URLconf that cannot be imported.
        with suppress(Exception):
            _ = get_resolver().url_patterns
    twins = list(_names_of_one_file())
    for first, *others in twins:
        yield checks.Warning(
            f"{first} is also imported as {', '.join(others)}, so its declarations count twice.",
            hint="Import it everywhere by the name that its app has in INSTALLED_APPS.",
            id="django_jobs.W003",
        )
    uses = {module: _uses(file, _DECLARING) for module, file in _project_modules()}
    unimported = (module for module in uses if uses[module] and module not in sys.modules)
    modules = {*_late_modules, *unimported}.difference(*twins)
    for module in sorted(filter(discovery.may_declare, modules)):
        yield checks.Warning(
            f"{module} declares events or schedules, but is not imported at start-up. They count "
            "only in a process that happens to import it.",
            hint="Move them to an installed app's jobs.py, or import the module there, not lazily.",
            id="django_jobs.W002",
        )
    for module in sorted(uses.keys() - modules):
        for function in sorted(uses[module] - {""}):
            yield checks.Warning(
                f"{module}.{function} declares events or schedules while it handles a request. "
                "They count only in a process that has served one.",
                hint=_MOVE_THEM,
                id="django_jobs.W002",
            )
    known = [name for app in apps.get_app_configs() for name in (app.name, app.label)]
    for name in sorted(discovery.skipped_names().difference(known)):
        yield checks.Warning(
            f'DJANGO_JOBS["SKIP_APPS"] names "{name}", which is not an installed app.',
            hint=did_you_mean(name, known).strip() or None,
            id="django_jobs.W004",
        )


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame and (frame := frame.f_back):
        yield frame


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("django_jobs.", "django.dispatch."))


def _names_of_one_file() -> Iterator[list[str]]:
    names = defaultdict(set)
    for key in list(sys.modules):
        name, file = (globals_of(key).get(entry) for entry in ("__name__", "__file__"))
        if isinstance(file, str) and isinstance(name, str) and not name.endswith("main__"):
            names[os.path.abspath(file)].add(name)
    for file, several in names.items():
        if len(several) > 1 and _uses(Path(file), (*_DECLARING, "job")):
            yield sorted(several)


def _project_modules() -> Iterator[tuple[str, Path]]:
    """The modules that mention django_jobs, in the project's own packages but not in libraries."""
    libraries = [sysconfig.get_path(name) for name in ("purelib", "platlib")]
    packages = {settings_package(), *(app.name for app in discovery.searched_apps())}
    for package in filter(discovery.may_declare, packages - {"django_jobs"}):
        folders = globals_of(package).get("__path__", ())
        own = [f for f in folders if not any(map(Path(f).is_relative_to, libraries))]
        yield from discovery.modules_that_use_us(package, own)


def _uses(file: Path, functions: tuple[str, ...]) -> set[str]:
    """Where the file uses one of these functions of ours, under whichever name.

    A use counts under the name of the function around it that takes a `request`, or else under "".
    """
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except OSError, SyntaxError, ValueError:
        return set()
    spellings = set()
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("django_jobs"):
            spellings |= {a.asname or a.name for a in node.names if a.name in functions}
            spellings |= set(functions) if node.names[0].name == "*" else set()
        elif isinstance(node, ast.Import):
            ours = [a.asname or a.name for a in node.names if a.name == "django_jobs"]
            spellings |= {f"{module}.{name}" for module in ours for name in functions}
    if not spellings:
        return set()
    names = (node for node in nodes if isinstance(node, ast.Name | ast.Attribute))
    places: dict[ast.AST, str] = {node: "" for node in names if ast.unparse(node) in spellings}
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and _takes_request(node):
            calls = (inner for inner in ast.walk(node) if isinstance(inner, ast.Call))
            places |= {call.func: node.name for call in calls if call.func in places}
    return set(places.values())


def _takes_request(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    return any(parameter.arg == "request" for parameter in function.args.args)
