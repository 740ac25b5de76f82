import time
from datetime import date

from django.utils import translation

from django_jobs import Fail, current_job, job
from tests.apps.keys.jobs import tenant
from tests.apps.scheduled.models import Team


@job
def report(kind="daily"):
    return [kind, current_job().scheduled_for]


@job
def needs(argument):
    pass


@job
def broken():
    raise Fail("No data.")


@job
def team_report(team: Team, since: date | None = None, api_token: str = ""):
    return [team.pk, tenant.get(), translation.get_language()]


@job(unique=True, key="{team.region}")
def regional_report(team):
    pass


@job
def hog():
    time.sleep(120)
