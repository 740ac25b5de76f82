"""Keeping a worker's own queries out of the project's traces.

An SDK that instruments the database makes a trace of every query that has no parent span. A worker
polls for as long as it lives, which would use up the project's quota and crowd out real events.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from django_jobs.api import conf


@contextmanager
def untraced() -> Iterator[None]:
    """For work that is not a job's. It also serves as a decorator."""
    with ExitStack() as stack:
        for integration in conf.get().integrations.active():
            stack.enter_context(integration.untraced())
        yield
