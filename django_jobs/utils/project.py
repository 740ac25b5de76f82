"""Telling the project's own modules from all the others that Python could import."""

import os
import sys
from typing import Any

from django.apps import apps


def in_project(module: str) -> bool:
    """Whether the module is part of an installed app, or of the package that has the settings."""
    parts = module.split(".")
    if not all(part.isidentifier() and part != "__main__" for part in parts):
        return False
    homes = [config.name for config in apps.get_app_configs()]
    homes.append(settings_package())
    return any(f"{module}.".startswith(f"{home}.") for home in homes)


def settings_package() -> str:
    # Under override_settings, settings.SETTINGS_MODULE is None.
    return os.environ.get("DJANGO_SETTINGS_MODULE", "").partition(".")[0]


def globals_of(module: str) -> dict[str, Any]:
    """What a module defines, or nothing if it is not imported. This runs none of its code."""
    return getattr(sys.modules.get(module), "__dict__", {})
