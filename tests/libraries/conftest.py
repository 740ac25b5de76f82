import os

import pytest
from django.conf import settings
from django.core.cache import cache

from tests.events.conftest import Log, forget_declarations  # noqa: F401
from tests.support import servers

# These tests need settings of their own, so the usual run leaves them out: see `make libraries`.
if settings.SETTINGS_MODULE != "tests.libraries.settings":
    collect_ignore_glob = ["*"]


@pytest.fixture(scope="session")
def django_db_modify_db_settings(django_db_modify_db_settings):
    """Start Redis before the first write, which django-cacheops reports to it."""
    with servers.Redis() as server:
        settings.CACHEOPS_REDIS = os.environ["JOBS_TEST_REDIS"] = server.url
        yield


@pytest.fixture(autouse=True)
def log(transactional_db):
    """Outside a test's transaction, since the caches stand aside in one that has written."""
    from cacheops import invalidate_all

    from tests.libraries.shop import jobs

    invalidate_all()
    cache.clear()
    jobs.seen.clear()
    return Log()
