import pytest

from django_jobs import contrib


@pytest.fixture
def app(db):
    from tests.contrib.celery.tasks import app

    # A project's app exists before Django starts, and so this is called for it.
    contrib.install()
    return app
