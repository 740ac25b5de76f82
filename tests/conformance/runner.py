"""Runs Django's runtests.py, from its folder, with every model watched, and writes a report."""

import json
import runpy
import sys
import traceback
import unittest
from pathlib import Path

import django
from django.apps import apps
from django.conf import settings
from django.test import TestCase, testcases
from django.test.runner import DiscoverRunner
from django.test.utils import CaptureQueriesContext, iter_test_cases

from tests.conformance.settings import CONFORMANCE

IS_WATCHING = CONFORMANCE["mode"] != "plain"
OUR_APPS = ["django_jobs", "tests.conformance.watchall"]


def watch_everything():
    """Return the models that are now watched."""
    from django_jobs import On, watch
    from django_jobs.events import spool
    from tests.conformance.watchall import jobs

    spool.PAGE_SIZE = CONFORMANCE["page_size"] or spool.PAGE_SIZE
    inline = [On(jobs.ignore, inline=True)] if CONFORMANCE["mode"] == "inline" else []
    everyone = apps.get_models(include_auto_created=True)
    models = [model for model in everyone if model._meta.app_label != "django_jobs"]
    for model in models:
        # Naming every field makes the auto_now ones fire too.
        fields = [field.attname for field in model._meta.concrete_fields]
        watch(
            model,
            create=[jobs.created, *inline],
            update=[On(jobs.updated, fields=fields), *inline],
            delete=[jobs.deleted, *inline],
        )
    # A watched write takes more statements, so assertNumQueries() only runs its block.
    testcases._AssertNumQueriesContext.__exit__ = CaptureQueriesContext.__exit__
    # The suite has models with DB_CASCADE, and routers, on purpose.
    settings.SILENCED_SYSTEM_CHECKS += ["django_jobs.E107", "django_jobs.W101"]
    return models


class Runner(DiscoverRunner):
    replay = None

    def build_suite(self, *args, **kwargs):
        # Importing the tests defines some more models.
        suite = super().build_suite(*args, **kwargs)
        self.models = watch_everything() if IS_WATCHING else []
        for case in {type(test) for test in iter_test_cases(suite)}:
            # These uninstall every app, and then write to a model of one. An event needs its model.
            if (
                case.__module__ == "transactions.tests"
                and getattr(case, "available_apps", None) == []
            ):
                case.available_apps = ["transactions"]
        return suite

    def run_suite(self, suite, **kwargs):
        self.failed = {}
        if IS_WATCHING:
            from tests.conformance.replay import Replay

            self.replay = Replay(self.models)
            self.replay_test_data()
        result = super().run_suite(suite, **kwargs)
        for test, text in result.failures + result.errors:
            self.failed.setdefault(getattr(test, "test_case", test).id(), text)
        self.failed |= {test.id(): "unexpected success" for test in result.unexpectedSuccesses}
        report = {"ran": result.testsRun, "skipped": len(result.skipped), "failed": self.failed}
        report["events"] = self.replay.events if self.replay else 0
        Path(CONFORMANCE["report"]).write_text(json.dumps(report))
        return result

    def get_resultclass(self):
        runner = self

        class Result(unittest.TextTestResult):
            def startTest(self, test):  # noqa: N802
                super().startTest(test)
                runner.replay.start()

            def stopTest(self, test):  # noqa: N802
                runner.check(test.id())
                super().stopTest(test)

        return Result if IS_WATCHING else None

    def replay_test_data(self):
        usual = TestCase.setUpClass.__func__

        def set_up_class(case):
            self.replay.start()
            try:
                usual(case)
            except BaseException:
                self.replay.abstain()
                raise
            self.check(f"{case.__module__}.{case.__qualname__}.setUpTestData")

        TestCase.setUpClass = classmethod(set_up_class)

    def check(self, name):
        try:
            problems = self.replay.finish()
        except Exception:
            problems = [traceback.format_exc()]
        if problems:
            self.failed[f"{name}:replay"] = "\n".join(problems[:8])


def main():
    def setup(*args, **kwargs):
        # runtests.py replaces INSTALLED_APPS, so ours join just before it loads them.
        django.setup = usual
        settings.INSTALLED_APPS += OUR_APPS if IS_WATCHING else []
        usual(*args, **kwargs)

    usual, django.setup = django.setup, setup
    options = ["--settings=tests.conformance.settings", "--noinput", "--parallel=1"]
    sys.argv = ["runtests.py", *options, *sys.argv[1:]]
    runpy.run_path(str(Path("runtests.py").resolve()), run_name="__main__")


if __name__ == "__main__":
    main()
