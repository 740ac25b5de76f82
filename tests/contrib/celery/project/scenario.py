"""Sends one set of tasks, and prints what became of them, whichever worker ran them."""

import json
import time

import django

django.setup()
import shop.celery  # noqa: E402
from celery import chord, group  # noqa: E402
from shop import tasks  # noqa: E402

sent = {
    "plain": tasks.add.delay(1, b=2),
    "compressed": tasks.add.apply_async((1, 2), compression="gzip"),
    "by name": shop.celery.app.send_task("shop.tasks.add", (3, 4)),
    "chain": (tasks.add.s(1, 1) | tasks.add.s(10)).delay(),
    "broken chain": (tasks.fail.s() | tasks.add.s(10)).delay(),
    "group": group(tasks.add.s(n, n) for n in range(3)).delay(),
    "chord": chord(tasks.add.s(n, n) for n in range(3))(tasks.total.s()),
    "link": tasks.add.apply_async((2, 2), link=tasks.note.si("link", "ran")),
    "errback": tasks.fail.apply_async(link_error=tasks.errback.s(), task_id="failing"),
    "request": tasks.routed.apply_async(headers={"tenant": 7}),
    "retries": tasks.retries.delay(2),
    "gives up": tasks.gives_up.delay(),
    "replaced": tasks.replaced.delay(),
    "ignores": tasks.ignores.delay(),
    "get in a task": tasks.waits_for_another.delay(),
    "expired": tasks.expired.apply_async(countdown=0.2, expires=0.1),
    "soft limit": tasks.soft.delay(),
    "hard limit": tasks.hangs.apply_async(time_limit=0.3),
    "crash": tasks.crashes.apply_async(link_error=tasks.errback.s(), task_id="crashing"),
    "acks_late": tasks.crashes_once.delay(),
}


def outcome(result):
    value = result.get(timeout=90, interval=0.05, propagate=False)
    return type(value).__name__ if isinstance(value, Exception) else value


seen = {}
for name, result in sent.items():
    print("Waiting for", name, flush=True)
    seen[name] = outcome(result)
# These go last, when the worker is idle and nothing else could delay them.
sent_at = time.time()
delayed, limited = tasks.now.apply_async(countdown=1), [tasks.limited.delay() for _ in range(2)]
first, second = sorted(map(outcome, limited))
seen |= {"was delayed": outcome(delayed) >= sent_at + 1, "was limited": second - first > 0.5}
print(json.dumps(seen))
