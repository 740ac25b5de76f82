import sys

import pytest

from django_jobs.drivers.checks import check_drivers
from tests.support import manage

pytestmark = pytest.mark.once


def problem():
    (found,) = check_drivers()
    return f"{found.id} {found.msg} {found.hint}"


def test_the_brokers_libraries_are_not_imported_unless_they_are_used():
    code = "import sys; print([m for m in ('boto3', 'botocore', 'redis') if m in sys.modules])"
    imports = "import django_jobs.drivers.sqs, django_jobs.drivers.redis"

    assert manage("shell", "-v0", "-c", f"{imports}; {code}").stdout.strip() == "[]"


@pytest.mark.parametrize(("driver", "module"), [("redis", "django_redis"), ("sqs", "boto3")])
def test_a_driver_without_its_extra_names_what_to_install(settings, monkeypatch, driver, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert list(check_drivers()) == []

    settings.DJANGO_JOBS = {"QUEUES": {"mail": driver}}

    assert "E301" in problem() and f"django-model-jobs[{driver}]" in problem()


@pytest.mark.parametrize(("alias", "words"), [("default", "E302"), ("defualt", "Did you mean")])
def test_redis_needs_a_django_redis_cache(settings, alias, words):
    settings.DJANGO_JOBS = {"DRIVER": "redis", "REDIS_CACHE": alias}

    assert words in problem()


@pytest.mark.parametrize(
    ("prefix", "queues", "words"),
    [
        ("shop.", ["a"], '"shop.a" in SQS'),
        ("x" * 80, ["a"], "at most 80"),
        ("", ["a.b", "a-b"], 'So is "a-b"'),
    ],
)
def test_a_name_that_sqs_cannot_have_is_an_error(settings, prefix, queues, words):
    settings.DJANGO_JOBS = {"QUEUES": dict.fromkeys(queues, "sqs"), "SQS": {"PREFIX": prefix}}

    assert words in problem()
