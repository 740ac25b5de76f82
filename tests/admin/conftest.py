import pytest
from django.contrib.auth.models import Permission, User

from django_jobs import schedule
from django_jobs.scheduler import declarations
from tests.apps.backoffice.jobs import echo


@pytest.fixture
def staff(db, client):
    """Logs in someone who has just these permissions."""

    def log_in(*codenames):
        user = User.objects.create(username=f"staff{User.objects.count()}", is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        client.force_login(user)
        return client

    return log_in


@pytest.fixture
def nightly():
    schedule("nightly", echo, daily_at="02:00")
    yield
    del declarations.declared["nightly"]
