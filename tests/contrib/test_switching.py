import sys

import pytest

from tests.support.processes import ROOT, run
from tests.support.project import environment

pytestmark = pytest.mark.once

SCRIPT = """
import sys
import django
django.setup()
from django.test import override_settings
from django_jobs.api import conf

def show():
    print(*(type(each).__name__ for each in conf.get().integrations.active()), ".")

show()
assert not {"sentry_sdk", "opentelemetry"} & sys.modules.keys()
import sentry_sdk
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from tests.contrib.observed.apps import Transport
sentry_sdk.init("", default_integrations=False)
show()
sentry_sdk.init("http://public@localhost/1", transport=Transport, default_integrations=False)
trace.set_tracer_provider(TracerProvider())
show()
for wanted in ([" OpenTelemetry"], []):
    with override_settings(DJANGO_JOBS={"INTEGRATIONS": wanted}):
        show()
"""


def test_on_start_is_called_once_in_each_process_that_runs_jobs(observed):
    starts, runners = observed("starts"), set(observed("attempts"))
    assert len(runners) > 1 and runners <= set(starts) and len(starts) == len(set(starts))


def test_an_integration_is_on_only_while_it_is_wanted_and_its_sdk_is_set_up():
    shown = run([sys.executable, "-c", SCRIPT], env=environment(), cwd=ROOT).stdout
    assert shown.splitlines() == [".", ".", "Sentry OpenTelemetry .", "OpenTelemetry .", "."]
