"""How this command was started, so that other processes can be started the same way.

A project's `manage.py` may do anything before it calls Django: read a `.env` file, patch modules or
install a settings loader. So children and restarts run the same command line again, as Django's
autoreloader does, in the directory and the environment that this process began with.

They differ where a symbolic link such as `current` leads to a release. Children stay on their
supervisor's release, and a restart follows the link anew.
"""

import json
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_BOOTSTRAP = "from django_jobs.worker.child.bootstrap import without_entry_point as main; main()"


class Command(NamedTuple):
    argv: list[str]
    cwd: str
    env: dict[str, str]


def for_restart() -> Command:
    """Call this at the start, while the links still lead to this process's release."""
    directory, env = _by_its_link(_first_directory()), _first_environment()
    typed = Path(sys.orig_argv[0])
    is_relative = typed.parent != Path() and not typed.is_absolute()
    python = str(directory / typed) if is_relative else sys.executable
    return Command([python, *sys.orig_argv[1:]], str(directory), env | {"PWD": str(directory)})


def for_child() -> Command:
    python, directory = _pinned(sys.executable), str(_first_directory())
    arguments = [
        _pinned(each) if each == sys.argv[0] and os.path.isabs(each) else each
        for each in sys.orig_argv[1:]
    ]
    if is_whole_command():
        return Command([python, *arguments], directory, _first_environment())

    # Running the caller of call_command() again would repeat whatever else it does.
    env = dict(os.environ, PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path)))
    entry_point = len(arguments) - len(sys.argv) + 1
    if _has_entry_point() and entry_point > 0 and arguments[entry_point:] == sys.argv[1:]:
        return Command([python, *arguments[:entry_point], "jobs", "worker"], directory, env)
    main = sys.modules["__main__"]
    script = None if is_test() or main.__spec__ else getattr(main, "__file__", None)
    script = script if script and os.path.isfile(script) else None
    return Command([python, "-c", _BOOTSTRAP, json.dumps([script, sys.argv])], os.getcwd(), env)


def is_whole_command() -> bool:
    """Whether the command line runs this worker, rather than a program that calls it."""
    return _has_entry_point() and ("django.core.management", "call_command") not in _callers()


def is_test() -> bool:
    return any(module.startswith(("unittest.", "_pytest.")) for module, _ in _callers())


def _has_entry_point() -> bool:
    return ("django.core.management", "execute") in _callers() and not is_test()


def _callers() -> set[tuple[str, str]]:
    """The module and the function of each frame on the stack."""
    frames = traceback.walk_stack(sys._getframe())
    return {(frame.f_globals.get("__name__", ""), frame.f_code.co_name) for frame, _ in frames}


def _pinned(path: str) -> str:
    """Resolve only the directory: a virtual environment's Python is itself a link, out of it."""
    return str(Path(path).parent.resolve() / Path(path).name)


def _first_environment() -> dict[str, str]:
    """Without what the project has added, or `setdefault` would keep a `.env` file's old values."""
    with suppress(psutil.Error):
        first = psutil.Process().environ()
        # A library that sets the process's title overwrites this copy.
        if os.name == "posix" and "PATH" in first and "setproctitle" not in sys.modules:
            return first
    return dict(os.environ)


def _first_directory() -> Path:
    """The working directory before any `chdir`, which Python has put before the script's name."""
    script, typed = getattr(sys.modules["__main__"], "__file__", None), sys.argv[0]
    if script and not os.path.isabs(typed) and script.endswith(os.sep + typed):
        return Path(script.removesuffix(typed)).resolve()
    return Path.cwd()


def _by_its_link(directory: Path) -> Path:
    """The path by which the directory was probably reached. The system only keeps the real one."""
    typed = Path(os.environ.get("PWD", ""))
    if typed.is_absolute() and typed.resolve() == directory:
        return typed
    # Process managers set no PWD. The link may be in another path that we were given, or nearby.
    given = [link for path in (sys.executable, sys.argv[0]) for link in Path(path).parents]
    for candidates in (given, *map(_links_in, directory.parents[:4])):
        links = {
            link / directory.relative_to(target)
            for link in candidates
            if link.is_absolute() and os.path.islink(link)
            if directory.is_relative_to(target := os.path.realpath(link))
        }
        if len(links) == 1:
            return links.pop()
    return directory


def _links_in(parent: Path) -> Iterator[Path]:
    """Those that lead further down. One that leads up, or lies in the root, is the system's."""
    with suppress(OSError):
        for entry in list(os.scandir(parent)) if parent != parent.parent else ():
            if entry.is_symlink() and parent in Path(os.path.realpath(entry)).parents:
                yield Path(entry)
