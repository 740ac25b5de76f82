import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission, User

from django_jobs.api.access import Viewer
from django_jobs.models import Job
from django_jobs.serialization.redactor import MASK
from tests.apps.backoffice.models import Customer

pytestmark = pytest.mark.once


@pytest.fixture
def viewer(db, rf):
    def make(*codenames):
        request = rf.get("/")
        request.user = User.objects.create(username=" ".join(codenames), is_staff=True)
        request.user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        return Viewer(request, admin.site)

    return make


def test_an_events_values_are_only_for_those_who_may_view_its_model(viewer):
    Customer.objects.create(name="Ada Lovelace")
    Customer.objects.update(name="Ada King")
    row, error = Job.objects.get(), "Ada Lovelace is Ada King"

    allowed, other = viewer("view_customer").redactor(row), viewer("view_job").redactor(row)
    assert allowed.arguments["event"].changes == {"name": ("Ada Lovelace", "Ada King")}
    assert allowed.text(error) == error
    assert (other.arguments["event"].data, other.arguments["event"].changes) == ({}, {})
    assert other.text(error) == f"{MASK} is {MASK}"


def test_which_permissions_open_which_models(viewer):
    labels = ["core.note", "auth.user_groups", "backoffice.customer", "gone.model"]
    seen = filter(viewer("change_note", "view_user", "add_customer").may_view, labels)
    assert list(seen) == ["core.note", "auth.user_groups"]


def test_a_model_admin_has_the_last_word(viewer, monkeypatch):
    model_admin = admin.site.get_model_admin(Customer)
    monkeypatch.setattr(model_admin, "has_view_permission", lambda request, obj=None: False)
    assert not viewer("view_customer").may_view("backoffice.customer")
