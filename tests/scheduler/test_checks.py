import pytest
from django.core import checks

from django_jobs import schedule
from tests.apps.scheduled.jobs import needs, report

pytestmark = pytest.mark.once


def errors():
    return checks.run_checks(tags=["django_jobs"])


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"cron": "0 0 31 2 *"}, "never comes"),
        ({"cron": "0 25 * * *"}, "'0 25 * * *' is not valid"),
        ({"cron": "15 * * * * *"}, "five fields"),
        ({"cron": "R * * * *"}, "random minute"),
        ({"cron": "*/90 * * * *"}, "Use every="),
        ({"cron": "0 0 1 * mon#1"}, "two schedules"),
        ({"cron": 5}, "must be text"),
        ({"daily_at": "24:00"}, 'like "02:30"'),
        ({"daily_at": "02:00:30"}, "whole minutes"),
        ({"daily_at": "2:00", "timezone": "Europe/Amsterdm"}, 'mean "Europe/Amsterdam"'),
        ({"daily_at": "2:00", "timezone": "../etc"}, "no time zone"),
        ({"every": 0.5}, "at least one second"),
        ({"every": "15m"}, "seconds or a timedelta"),
        ({"every": 5, "cron": "* * * * *"}, "exactly one of"),
        ({}, "exactly one of"),
        ({"evry": 5}, 'mean "every"'),
        ({"every": 5, "catch_up": True}, "catch_up must be"),
        ({"every": 5, "overlap": "no"}, "True or False"),
        ({"every": 5, "max_attempts": 2}, "@job"),
        ({"every": 5, "environments": []}, "environments must be"),
        ({"every": 5, "environments": ["prod"]}, "this one has no name"),
        ({"every": 5, "command": "check"}, "either a job or command"),
        ({"every": 5, "job": None}, "either a job or command"),
        ({"every": 5, "job": print}, "takes a job"),
        ({"every": 5, "job": needs}, "argument"),
        ({"every": 5, "job": "tests.apps.scheduled.jobs.reprot"}, "jobs.report"),
        ({"every": 5, "job": None, "command": "refresh_rate"}, 'mean "refresh_rates"'),
        ({"every": 5, "job": None, "command": "check 'open"}, "quotation"),
        ({"every": 5, "job": None, "command": " "}, "must name"),
        ({"every": 5, "job": None, "command": "check", "max_attempts": 0}, "max_attempts"),
    ],
)
def test_a_mistake_is_an_error_that_names_the_schedule(options, says):
    schedule("nightly", **{"job": report} | options)
    [error] = errors()
    assert error.is_serious() and "'nightly'" in error.msg and says in error.msg


@pytest.mark.parametrize(
    ("name", "says"),
    [(" Nightly", "same name"), ("a/b", "letters, digits"), ("housekeeping.prune", "belong")],
)
def test_names(name, says):
    schedule("nightly", report, every=5)
    schedule(name, report, every=6)
    [error] = errors()
    assert name in error.msg and says in error.msg


def test_a_command_of_another_environment_need_not_be_installed(settings):
    settings.DJANGO_JOBS = {"ENVIRONMENT": "dev"}
    schedule("backup", command="dbbackup", cron="0 0 29 2 *", environments="prod")
    assert errors() == []
