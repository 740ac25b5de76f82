"""The form in which a job stores a task's message."""

import random
from datetime import UTC, datetime

from django_jobs.contrib.celery.messages import Message

# As release 2.0 stores `stamp.delay(0)`.
STORED = (
    "OKypXq9LzdI7DgIxDEXRDWHkH3HcsQ+qODgdDb/1M9BAAZppkKZy8Rpf6Rx+GXney/aV/uaiTahICrSgDipWIYgN3Bty"
    "I+w5eD2kln47xw43y+BRMZb9/fQN4PV8+6O/paWfRutRw4saTPsASQzwOhJGUvPiHTV4PY4ZnZUpYMdUQNkQ3LpBVsSR"
    "U6dpnbP+AJIZ45BbWzBdLCB7fSwgeyJjYWxsYmFja3MiOiBudWxsLCAiZXJyYmFja3MiOiBudWxsLCAiY2hhaW4iOiBu"
    "dWxsLCAiY2hvcmQiOiBudWxsfV0="
)


def test_a_stored_message_opens():
    message = Message.unpack(STORED)
    assert (message.headers["task"], message.headers["retries"]) == ("tasks.stamp", 0)
    assert message.headers["id"] == message.properties["correlation_id"]
    assert message.decode(accept={"application/json"})[:2] == ([0], {})


def test_any_message_comes_back_whole():
    dice = random.Random(1)
    for size in (0, 1, 100, 5000, 200_000):
        text = "".join(dice.choices('aé\n\0"😀', k=size))
        headers = {"id": "1", "note": text, "at": datetime(2030, 1, 2, tzinfo=UTC)}
        message = Message(headers, {"priority": 3}, "x/y", "binary", dice.randbytes(size))
        assert Message.unpack(message.pack()) == message
