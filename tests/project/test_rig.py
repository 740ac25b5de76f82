"""The rules that keep a green run honest."""

import sys

import pytest

from tests.project.pages import user_environment
from tests.support.processes import run

pytestmark = pytest.mark.once

TESTS = """
import pytest

def test_skips():
    pytest.skip("redis-server is not installed")

@pytest.mark.only_db("postgresql")
def test_elsewhere(): ...
"""


@pytest.mark.parametrize(
    ("ci", "summary"), [("", "1 skipped, 1 deselected"), ("true", "1 failed, 1 deselected")]
)
def test_a_skip_fails_in_ci_and_a_marker_only_deselects(ci, summary, tmp_path):
    (tmp_path / "test_sample.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "tests.support.plugin", "-rsf"]

    result = run(command, cwd=tmp_path, env=user_environment(CI=ci), check=False)

    assert summary in result.stdout
    assert "redis-server is not installed" in result.stdout
