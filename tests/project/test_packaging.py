import sys
import zipfile

import pytest

from tests.support import ROOT, manage
from tests.support.processes import run

pytestmark = pytest.mark.once


def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(tmp_path):
    run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("django_model_jobs-*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}

    files = [path for path in ROOT.glob("django_jobs/**/*") if path.is_file()]
    assert shipped == {p.relative_to(ROOT).as_posix() for p in files if p.suffix != ".pyc"}
    assert "django_jobs/py.typed" in shipped


def test_a_users_makemigrations_finds_nothing_to_do_for_us(transactional_db):
    settings = {"DEFAULT_AUTO_FIELD": "django.db.models.AutoField"}

    result = manage("makemigrations", "django_jobs", "--check", settings=settings)

    assert "No changes detected" in result.stdout
