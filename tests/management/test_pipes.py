import os
import subprocess
import sys

import pytest

from tests.support.processes import ROOT
from tests.support.project import environment


@pytest.mark.once
@pytest.mark.posix
def test_a_reader_that_has_left_causes_no_traceback(transactional_db):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        result = subprocess.run(
            [sys.executable, "-m", "django", "jobs", "status"],
            env=environment(None, None),
            cwd=ROOT,
            stdout=pipe,
            stderr=subprocess.PIPE,
            timeout=120,
            check=False,
        )

    assert (result.returncode, result.stderr) == (1, b"")
