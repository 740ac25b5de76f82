from benchmarks.app import workflows
from benchmarks.queues.ours import WORKERS as WORKERS


def install():
    pass


def start(kind, count):
    return [getattr(workflows, kind).enqueue() for _ in range(count)]


def signal(row):
    row.signal("go", 1)
