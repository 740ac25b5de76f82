"""Importing every app's `jobs` and `schedules` at start-up, so that all processes know the same."""

import os
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from pathlib import Path

from django.apps import AppConfig, apps
from django.conf import settings
from django.utils.module_loading import module_has_submodule

MODULES = ("jobs", "schedules")
_NO_DECLARATIONS = frozenset(
    {"tests", "test", "conftest", "migrations", "__main__", "__pycache__", "node_modules"}
    | {"static", "templates", "locale", "media"}
)


def import_declarations() -> None:
    for config in searched_apps():
        for name in MODULES:
            if module_has_submodule(config.module, name):
                try:
                    _import_with_submodules(f"{config.name}.{name}")
                except Exception as error:
                    error.add_note(
                        f"django_jobs imports {config.name}.{name} at start-up. If that module is "
                        f'not meant for it, set DJANGO_JOBS["SKIP_APPS"] = ["{config.name}"].'
                    )
                    raise


def searched_apps() -> list[AppConfig]:
    skipped = skipped_names()
    return [app for app in apps.get_app_configs() if skipped.isdisjoint((app.name, app.label))]


def skipped_names() -> set[str]:
    # Not through `conf`, which would import the project's contexts and middleware before its jobs.
    given = getattr(settings, "DJANGO_JOBS", None)
    names = given.get("SKIP_APPS", ()) if isinstance(given, Mapping) else ()
    names = names.split(",") if isinstance(names, str) else names
    return {str(name).strip() for name in names} - {""} if isinstance(names, Iterable) else set()


def modules_that_use_us(package: str, folders: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """The names and files of a package's modules, at any depth, that mention django_jobs.

    Tests are left out, and so are apps inside the package, whether installed or not.
    """
    for top in folders:
        for folder, subfolders, files in os.walk(top):
            prefix = ".".join([package, *Path(folder).relative_to(top).parts])
            subfolders[:] = sorted(
                name
                for name in subfolders
                if may_declare(name)
                and not apps.is_installed(f"{prefix}.{name}")
                and not Path(folder, name, "apps.py").exists()
            )
            for file in sorted(Path(folder, name) for name in files if name.endswith(".py")):
                if may_declare(file.stem) and _mentions_us(file):
                    yield f"{prefix}.{file.stem}".removesuffix(".__init__"), file


def _mentions_us(file: Path) -> bool:
    try:
        return b"django_jobs" in file.read_bytes()
    except OSError:
        return False


def _import_with_submodules(name: str) -> None:
    module = import_module(name)
    if not apps.is_installed(name):
        # The others may be scripts, or another library's jobs.
        for submodule, _ in modules_that_use_us(name, getattr(module, "__path__", ())):
            import_module(submodule)


def may_declare(name: str) -> bool:
    """False for tests, migrations, and folders that hold no code."""
    return all(
        part.isidentifier() and part not in _NO_DECLARATIONS and not part.startswith("test_")
        for part in name.split(".")
    )
