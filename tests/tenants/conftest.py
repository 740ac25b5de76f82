import pytest

from tests.concurrency.support import later, ran  # noqa: F401


@pytest.fixture(autouse=True)
def tenants(ran, settings):  # noqa: F811
    settings.DJANGO_JOBS = {"CONTEXTS": ["tests.apps.keys.jobs.Tenant"]}
