import pytest

from tests.apps.hooked import jobs
from tests.apps.keys.jobs import Tenant


@pytest.fixture(autouse=True)
def seen(db):
    jobs.seen.clear()
    return jobs.seen


@pytest.fixture
def install(settings):
    """Add a middleware that has these functions as its methods."""

    def add(**methods):
        kind = type("Middleware", (), {n: staticmethod(f) for n, f in methods.items()})
        before = settings.DJANGO_JOBS.get("MIDDLEWARE", [])
        settings.DJANGO_JOBS = {"MIDDLEWARE": [*before, kind], "CONTEXTS": [Tenant]}

    return add
