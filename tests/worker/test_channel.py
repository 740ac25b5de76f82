import multiprocessing
from random import Random

import pytest

from django_jobs.worker.channel import _Outbox


@pytest.mark.once
def test_messages_keep_their_order_and_a_full_pipe_blocks_no_sender():
    dice = Random(1)
    sizes = [dice.choice([1, 100, 4000, 100_000]) for _ in range(300)]
    messages = [bytes([number % 256]) * size for number, size in enumerate(sizes)]
    reader, writer = multiprocessing.Pipe(duplex=False)
    outbox, received = _Outbox(writer), []
    with reader:
        for message in messages:
            outbox.put(message)
            while len(received) < 100 and reader.poll():
                received.append(reader.recv_bytes())
        received += [reader.recv_bytes() for _ in messages[len(received) :]]
        outbox.close()
    assert received == messages
