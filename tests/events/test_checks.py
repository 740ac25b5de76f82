import pytest
from django.db import models
from django.test.utils import isolate_apps

from django_jobs import Event, Events, On, job, watch
from django_jobs.events.checks import check_events
from tests.apps.events import jobs
from tests.apps.events.models import NOTE, Lead, Sample

pytestmark = pytest.mark.once


def plain(event):
    pass


async def awaited(event):
    pass


@job
def needy(event, extra):
    pass


@job(once_per=60)
def dropping(event):
    pass


@job(unique=True, key="{owner}")
def keyed(event: Event):
    pass


def test_sound_declarations_pass():
    watch(Lead, update=On(f" {NOTE} ", fields=["owner", "keeper_id"], when=plain))
    assert check_events(None) == []


@pytest.mark.parametrize(
    ("declaration", "number", "text"),
    [
        ({"create": "tests.apps.events.jobs.noet"}, 101, f'Did you mean "{NOTE}"?'),
        ({"create": "test.apps.events.jobs.note"}, 101, f'Did you mean "{NOTE}"?'),
        ({"create": On(f"{__name__}.plian", inline=True)}, 101, f'mean "{__name__}.plain"?'),
        ({"create": ""}, 101, 'no handler ""'),
        ({"create": plain}, 102, "Decorate it with @job"),
        ({"create": needy}, 103, "'extra'"),
        ({"create": On(lambda: None, inline=True)}, 103, "only argument"),
        ({"create": On(awaited, inline=True)}, 103, "cannot be async"),
        ({"create": On(NOTE, when=True)}, 103, "when=True must be callable"),
        ({"update": On(NOTE, fields=["staus"])}, 104, 'Did you mean "status"?'),
        ({"update": On(NOTE, fields=["labels"])}, 104, "watch(Lead.labels.through"),
        ({"update": NOTE, "exclude": ["Email"]}, 104, 'Did you mean "email"?'),
        ({"create": On(NOTE, fields=["status"])}, 105, "for update handlers"),
        ({"update": On(NOTE, fields=[])}, 105, "at least one"),
        ({"update": NOTE, "include": "n", "exclude": "n"}, 105, "both include and exclude"),
        ({"create": dropping}, 108, "once_per"),
        ({"create": keyed}, 109, 'Did you mean "owner_id"?'),
    ],
)
def test_a_mistake_is_an_error_that_says_what_to_do(declaration, number, text):
    watch(Lead, **declaration)
    [error] = check_events(None)
    assert (error.id, error.obj) == (f"django_jobs.E{number}", Lead)
    assert text in error.msg


def test_a_key_cannot_read_an_omitted_field():
    watch(Sample, create=jobs.by_body, exclude="body")
    [error] = check_events(None)
    assert "omitted" in error.msg


def test_watch_needs_an_installed_model():
    with pytest.raises(TypeError, match=r"\.through"):
        watch(Lead.labels, create=NOTE)
    watch("events.Laed", create=NOTE)
    [error] = check_events(None)
    assert 'Did you mean "events.Lead"?' in error.msg


def test_a_model_in_another_database_is_a_warning(settings):
    settings.DATABASE_ROUTERS = ["tests.support.routers.QueueOnOther"]
    assert [m.id for m in check_events(None) if m.obj is Lead] == ["django_jobs.W101"]


@pytest.mark.parametrize(
    ("on_delete", "declaration", "is_error"),
    [
        ("DB_CASCADE", {"delete": NOTE}, True),
        ("DB_CASCADE", {"create": NOTE, "update": NOTE}, False),
        ("DB_SET_NULL", {"update": NOTE}, True),
        ("DB_SET_NULL", {"update": On(NOTE, fields="n"), "delete": NOTE}, False),
    ],
)
def test_a_database_level_on_delete_must_not_hide_events(on_delete, declaration, is_error):
    with isolate_apps("tests.apps.events") as isolated:

        class Node(models.Model):
            parent = models.ForeignKey("self", getattr(models, on_delete), null=True)
            n = models.IntegerField()
            events = Events(**declaration)

            class Meta:
                app_label = "events"

        found = check_events(isolated.get_app_configs())
    assert [error.id for error in found] == ["django_jobs.E107"] * is_error
