"""Reading code blocks out of Markdown, and running them as a user would."""

import os
import re
import textwrap
from dataclasses import dataclass

from tests.support import ROOT
from tests.support.project import DEPRECATIONS_ARE_ERRORS

FENCE = re.compile(
    r"^(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)
FILE_COMMENT = re.compile(r"# ([\w/]+\.py)\b")


@dataclass
class Block:
    language: str
    code: str
    line: int

    @property
    def file(self):
        match = FILE_COMMENT.match(self.code)
        return match and match[1]


def blocks(page):
    text = page.read_text()
    for match in FENCE.finditer(text):
        line = text.count("\n", 0, match.start("code")) + 1
        yield Block(match["language"], textwrap.dedent(match["code"]), line)


def append(path, code):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(f"\n{code}")


def user_environment(**extra):
    """This checkout is importable, but nothing of the test run's own settings is left."""
    ours = ("DJANGO_", "JOBS_", "PYTEST_")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)} | {
        "PYTHONPATH": str(ROOT),
        "PYTHONUNBUFFERED": "1",
        "PYTHONWARNINGS": DEPRECATIONS_ARE_ERRORS,
        **extra,
    }
