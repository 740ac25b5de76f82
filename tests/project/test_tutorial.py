"""Follows docs/tutorial.md: writes its files, types its commands and expects what it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.project.pages import append, blocks, user_environment
from tests.support import ROOT

pytestmark = pytest.mark.once


def reader_environment():
    """$JOBS_TEST_INSTALLED names the bin directory of an environment that has only the wheel."""
    installed = os.environ.get("JOBS_TEST_INSTALLED")
    path = os.pathsep.join([installed or str(Path(sys.executable).parent), os.environ["PATH"]])
    return user_environment(PATH=path, **({"PYTHONPATH": ""} if installed else {}))


def type_in(command, directory):
    result = subprocess.run(
        command,
        shell=True,
        cwd=directory,
        env=reader_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, f"$ {command}\n{result.stdout}"
    return result.stdout


def test_the_tutorial_does_what_it_says(tmp_path):
    output = ""
    for block in blocks(ROOT / "docs/tutorial.md"):
        if block.language == "python":
            append(tmp_path / block.file, block.code)
        elif block.language == "console":
            for entry in re.split(r"^\$ ", block.code, flags=re.MULTILINE)[1:]:
                command, _, shown = entry.partition("\n")
                output = type_in(command, tmp_path)
                pattern = ".*".join(re.escape(part.strip()) for part in shown.split("...\n"))
                assert re.search(pattern, output, re.DOTALL), f"$ {command}\n{output}"

    assert output == "Calling 555-0100\n"
    type_in("python manage.py makemigrations --check", tmp_path)
