"""Model events: a write to a watched table becomes jobs and inline calls, in its transaction."""

from typing import Any

from django_jobs.events import declarations
from django_jobs.events.declarations import At, Events, On, watch
from django_jobs.events.suppression import suppress_events

__all__ = ["At", "Events", "On", "install", "suppress_events", "watch"]

_has_declarations = _is_ready = False


def install() -> None:
    """Start seeing writes: now if a model is watched, or else as soon as one is."""
    global _is_ready
    # These modules need our tables, and users import this package before those have loaded.
    from django_jobs.events import catching_up

    catching_up.install()
    _is_ready = True
    _patch_if_needed()


def _on_declaration(**kwargs: Any) -> None:
    global _has_declarations
    _has_declarations = True
    _patch_if_needed()


def _patch_if_needed() -> None:
    if _is_ready and _has_declarations:
        from django_jobs.events.orm import patches

        patches.install()


declarations.changed.connect(_on_declaration)
