import sys
from functools import cache

import psycopg
from absurd_sdk import Absurd

from benchmarks.engines import CHILDREN, STEPS, database_url, note
from benchmarks.queues import PYTHON

# A parent keeps its thread while it waits, so children need a queue and a worker of their own.
WORKERS = {
    f"{threads} threads, batches of {size}": [[*PYTHON, __name__, "default", threads, size]] * 2
    + [[*PYTHON, __name__, "children", 1, 50]]
    for threads, size in [(1, 50), (8, 8), (50, 50)]
}


@cache
def app(queue="default"):
    return Absurd(database_url(), queue_name=queue)


def install():
    from absurdctl import BUNDLED_SCHEMA_SQL

    with psycopg.connect(database_url(), autocommit=True) as db:
        db.execute(BUNDLED_SCHEMA_SQL)
    for queue in ("default", "children"):
        app().create_queue(queue)


def start(kind, count):
    return [app().spawn(kind, None, queue="default")["task_id"] for _ in range(count)]


def signal(task_id):
    app().emit_event(f"go {task_id}", 1)


def serve(queue, threads, batch_size):
    absurd = app(queue)

    @absurd.register_task("steps")
    def _steps(params, context):
        note("start")
        for number in range(STEPS):
            context.step(f"step {number}", lambda number=number: number)
        note("end")

    @absurd.register_task("signal")
    def _signal(params, context):
        note("start")
        context.await_event(f"go {context.task_id}")
        note("end")

    @absurd.register_task("child", queue="children")
    def _child(number, context):
        return {"number": number}

    @absurd.register_task("gather")
    def _gather(params, context):
        def spawn():
            return [str(absurd.spawn("child", n)["task_id"]) for n in range(CHILDREN)]

        note("start")
        for task_id in context.step("spawn", spawn):
            context.await_task_result(task_id, queue_name="children")
        note("end")

    absurd.start_worker(concurrency=threads, batch_size=batch_size, poll_interval=0.02)


if __name__ == "__main__":
    serve(sys.argv[1], *map(int, sys.argv[2:]))
