"""Model events: a write to a watched table becomes jobs and inline calls, in its transaction."""

from django_jobs.events.declarations import Events, On, watch
from django_jobs.events.suppression import suppress_events

__all__ = ["Events", "On", "install", "suppress_events", "watch"]


def install() -> None:
    """Start seeing writes."""
    # The hooks need our tables, and users import this package before Django has loaded those.
    from django_jobs.events.orm import patches

    patches.install()
