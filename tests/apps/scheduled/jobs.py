import time
from datetime import date
from typing import TYPE_CHECKING, Literal

from django.utils import translation

from django_jobs import Fail, current_job, job
from tests.apps.keys.jobs import tenant
from tests.apps.scheduled.models import Team

if TYPE_CHECKING:
    from decimal import Decimal
    from fractions import Fraction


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


@job
def league_table(
    teams: list[Team] = (),
    period: Literal["week", "month"] = "week",
    prizes: dict[str, Decimal] | None = None,
    share: Fraction | None = None,
):
    pass


@job(unique=True, key="{team.region}")
def regional_report(team):
    pass


@job
def hog():
    time.sleep(120)
