import pytest
from django.db import OperationalError

from django_jobs.db.errors import is_lock_error

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("database is locked", True),
        ("canceling statement due to lock timeout", True),
        ("deadlock detected", True),
        ("Deadlock found when trying to get lock; try restarting transaction", True),
        ("Lock wait timeout exceeded; try restarting transaction", True),
        ('could not read block 7 in file "base/5/16390": Input/output error', False),
        ('could not extend file "base/5/16390": wrote only 4096 of 8192 bytes at block 9', False),
    ],
)
def test_a_failing_disk_is_not_taken_for_a_lock_and_retried_in_silence(message, expected):
    assert is_lock_error(OperationalError(message)) is expected
