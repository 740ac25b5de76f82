import sys

import pytest

from tests.support.processes import ROOT, run


@pytest.mark.once
@pytest.mark.parametrize("theme", ["unfold", "jazzmin", "grappelli"])
def test_every_page_opens_under_a_theme(theme):
    output = run([sys.executable, "-m", "tests.admin.themed_project", theme], cwd=ROOT).stdout

    assert [line.split()[1:] for line in output.splitlines()] == [["200", "True"]] * 12
