import re
import sys

import pytest

from tests.project.pages import user_environment
from tests.support.processes import run

pytestmark = pytest.mark.once

USER_CODE = """\
from django_jobs import job

class Order: ...

@job(max_attempts=3)
def build_invoice(order: Order, *, copies: int = 1) -> str:
    return ""

@job
async def notify(name: str) -> None: ...

async def use() -> None:
    text: str = build_invoice(Order())
    build_invoice.enqueue(Order(), copies=2)
    build_invoice.using(priority=10).enqueue(Order())
    await notify.aenqueue(name="Ada")

    build_invoice.enqueue("wrong")  # arg-type
    build_invoice.enqueue()  # call-arg
    build_invoice.prepare(Order(), copies="two")  # arg-type
    build_invoice.using(priority=10).enqueue("wrong")  # arg-type
    await notify.aenqueue(5)  # arg-type
    number: int = build_invoice(Order())  # assignment
"""


def test_a_type_checker_holds_enqueue_to_the_signature_of_the_job(tmp_path):
    (tmp_path / "user.py").write_text(USER_CODE)
    expected = [
        (str(number), line.partition("# ")[2])
        for number, line in enumerate(USER_CODE.splitlines(), start=1)
        if "#" in line
    ]

    command = [sys.executable, "-m", "mypy", "--strict", "user.py"]
    result = run(command, cwd=tmp_path, env=user_environment(), check=False, timeout=170)

    assert re.findall(r"user.py:(\d+): error: .*\[([\w-]+)\]\n", result.stdout) == expected
