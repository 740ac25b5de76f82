"""Declarations in the places where projects put them, each in a process of its own."""

import pickle
import textwrap

import pytest

from tests.apps.core.jobs import echo
from tests.support import project
from tests.support.processes import ROOT

pytestmark = pytest.mark.once

WATCH = """
    from django_jobs import job, watch

    @job
    def welcome(event): ...

    watch("auth.User", create=[welcome])
"""


@pytest.fixture
def manage(tmp_path):
    def run(files, *command, **settings):
        for name, text in {"shop/__init__.py": "", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        settings, env = {"INSTALLED_APPS": ["shop"], **settings}, {"PYTHONPATH": ROOT}
        done = project.manage(*command, settings=settings, env=env, cwd=tmp_path, check=False)
        return done.stdout + done.stderr

    return run


def test_a_jobs_package_is_imported_whole_but_for_scripts_and_tests(manage):
    files = {
        "shop/jobs/__init__.py": "",
        "shop/jobs/accounts/welcome.py": WATCH,
        "shop/jobs/script.py": "raise SystemExit('The script ran.')",
        "shop/jobs/test_welcome.py": "import django_jobs; raise SystemExit('The test ran.')",
    }
    code = (
        "from django.core import checks; from django_jobs.events.declarations import watched;"
        "print([subject for subject, _ in watched].count('auth.user'), checks.run_checks())"
    )
    assert manage(files, "shell", "-v0", "-c", code).strip() == "1 []"


def test_a_check_names_each_module_whose_declarations_do_not_count_once(manage):
    files = {
        "shop/jobs.py": "import shop.fine",
        "shop/fine.py": WATCH,
        "shop/twice.py": WATCH,
        "shop/views.py": WATCH,
        "shop/lazy.py": "import django_jobs as dj\ndj.schedule('a', command='check', every=60)",
        "shop/innocent.py": "from django_jobs import job\ndef watch(): ...\nwatch()",
        "shop/helpers.py": "from django_jobs import Events\ndef declare(m): m.events = Events()",
        "outside.py": """
            from django.contrib.auth.models import Group
            from shop.helpers import declare
            declare(Group)
        """,
        "urls.py": """
            import sys
            sys.path.append("shop")
            import outside, shop.views, shop.twice, twice
            urlpatterns = []
        """,
    }
    output = manage(files, "check", ROOT_URLCONF="urls")
    assert [line.split()[1:3] for line in output.splitlines() if line.startswith("?")] == [
        ["(django_jobs.W002)", "outside"],
        ["(django_jobs.W002)", "shop.lazy"],
        ["(django_jobs.W002)", "shop.views"],
        ["(django_jobs.W003)", "shop.twice"],
    ]


def test_a_declaration_in_a_request_is_named_by_the_check_or_else_by_the_log(manage):
    files = {
        "shop/jobs.py": """
            from django_jobs import job, watch

            @job
            def welcome(event): ...

            def declare(label):
                watch(label, create=[welcome])

            declare("auth.User")
        """,
        "shop/views.py": """
            from django_jobs import watch
            from shop.jobs import declare, welcome

            def direct(request):
                watch("auth.Group", create=[welcome])

            def indirect(request):
                declare("auth.Group")
        """,
    }
    code = (
        "from shop import views; from django.core import checks;"
        "print(*checks.run_checks(), sep='\\n'); views.indirect(None); views.indirect(None)"
    )
    output = manage(files, "shell", "-v0", "-c", code)
    assert output.count("W002") == output.count("(django_jobs.W002) shop.views.direct ") == 1
    assert output.count("shop.jobs.declare declared events during a request") == 1


def test_a_jobs_module_for_another_queue_can_be_skipped_as_its_error_says(manage):
    files = {"shop/jobs.py": "import an_absent_queue"}
    output = manage(files, "check")
    assert "No module named 'an_absent_queue'" in output
    assert 'set DJANGO_JOBS["SKIP_APPS"] = ["shop"].' in output
    output = manage(files, "check", DJANGO_JOBS={"SKIP_APPS": [" shop", "shpo"]})
    assert '(django_jobs.W004) DJANGO_JOBS["SKIP_APPS"] names "shpo"' in output
    assert "1 issue" in output


def test_a_job_can_go_to_a_pool_of_processes():
    assert pickle.loads(pickle.dumps(echo)) is echo
    call = pickle.loads(pickle.dumps(echo.using(queue_name="slow"))).prepare(1)
    assert (call.name, call.queue_name) == (echo.name, "slow")
