"""Random workflows, killed once at every point, end as a plain reading of their program does."""

import random
from collections import Counter
from itertools import count

import pytest
from asgiref.sync import async_to_sync
from django.db import connection

from django_jobs import Fail, JobFailed, Stopped
from django_jobs.api import current_job
from django_jobs.engine import loops
from django_jobs.models import Job, Signal
from django_jobs.testing import run_jobs
from tests.apps.flows import jobs
from tests.apps.flows.models import Item

LEAVES = ["step", "sleep", "signal", "timeout", "failure"]


def program(dice, numbers, depth=0):
    """A list of operations, each a kind, a number of its own, and the programs inside it."""
    operations = []
    for _ in range(dice.randint(1, 2) if depth else 4):
        kind = dice.choice(LEAVES + ["call", "gather", "each", "nested"] * (2 - depth))
        inside = 0 if kind in LEAVES else dice.randint(0, 2) if kind == "gather" else 1
        parts = [program(dice, numbers, depth + 1) for _ in range(inside)]
        operations.append((kind, next(numbers), parts))
    return operations


def expected(operations, path, signals):
    """What the program returns. Notes the signals that each job must be sent."""
    answers = []
    for kind, number, parts in operations:
        here = f"{path}/{number}"
        if kind == "signal":
            signals.setdefault(path.partition("@")[0], []).append(here)
        if kind in ("call", "gather"):
            jobs_below = [f"{here.replace('@', '')}.{i}" for i in range(len(parts))]
            answers.append(
                [expected(p, at, signals) for p, at in zip(parts, jobs_below, strict=True)]
            )
        elif kind == "each":
            answers.append([expected(parts[0], f"{path}@{number}:{i}", signals) for i in range(2)])
        elif kind == "nested":
            answers.append(expected(parts[0], f"{path}@{number}", signals))
        else:
            answers.append(here if kind in ("step", "signal") else kind)
    return answers


class Player:
    """Runs programs in jobs, and kills each job the first time that it comes to any statement."""

    def __init__(self, dice):
        self.dice, self.visited, self.killed = dice, set(), None
        self.place, self.statements = "", count()
        self.steps, self.items = Counter(), {}

    def __call__(self, execute, sql, params, many, context):
        job = current_job.running.get()
        if job and "SAVEPOINT" not in sql:
            if job is self.killed:
                raise Stopped("Dead.")
            if not job.is_over:
                self.pass_point((self.place, sql.split()[0], next(self.statements)))
        return execute(sql, params, many, context)

    def pass_point(self, point):
        if point not in self.visited:
            self.visited.add(point)
            # Half of them die at once, and the others can still save on their way out.
            self.killed = self.dice.choice([None, current_job.running.get()])
            raise Stopped("Killed.")

    def play(self, run, operations, path):
        answers = []
        for kind, number, parts in operations:
            self.place, self.statements = f"{path}/{number}", count()
            answers.append(self.operate(run, kind, number, parts, path))
            self.pass_point((path, number, "after"))
        return answers

    def operate(self, run, kind, number, parts, path):
        here = f"{path}/{number}"
        match kind:
            case "step":
                return run.step(here, lambda: self.steps.update([here]) or here)
            case "nested":
                return run.step(here, self.play, run, parts[0], f"{path}@{number}")
            case "sleep":
                run.sleep("nap", number + 1)
            case "signal":
                return run.wait_for("go")
            case "timeout":
                with pytest.raises(TimeoutError):
                    run.wait_for("never", timeout=number + 1)
            case "failure":
                with pytest.raises(JobFailed):
                    run.call("child", jobs.stubborn.prepare("fail", here))
            case "each":
                for item in run.each(here, Item.objects.all()):
                    inside = f"{path}@{number}:{item.number}"
                    answer = self.play(run, parts[0], inside)
                    assert self.items.setdefault(inside, answer) == answer
                return [self.items[f"{path}@{number}:{i}"] for i in range(2)]
            case _:
                base = here.replace("@", "")
                calls = [
                    jobs.stubborn.prepare("play", p, f"{base}.{i}") for i, p in enumerate(parts)
                ]
                return [run.call("child", *calls)] if kind == "call" else run.gather("all", calls)
        return kind


def fail(run, path):
    raise Fail(path)


@pytest.mark.parametrize("seed", range(6))
def test_any_workflow_survives_a_kill_at_every_point(db, monkeypatch, seed):
    dice, signals = random.Random(seed), {}
    monkeypatch.setattr(loops, "SAVE_EVERY", dice.choice([0, 3600]))
    Item.objects.bulk_create(Item(number=n) for n in range(2))
    operations, player = program(dice, count()), Player(dice)
    answer = expected(operations, "root", signals)
    jobs.bodies.update(play=player.play, fail=fail)
    root = jobs.stubborn.enqueue("play", operations, "root")

    with connection.execute_wrapper(player):
        for _ in range(50):
            run_jobs(scheduled=True, raise_errors=False)
            if not (waiting := list(Job.objects.filter(finished_at=None))):
                break
            for row in waiting:
                # Some come just when they are awaited, and some ahead of their wait.
                for _ in range(dice.randint(1, 2)):
                    if pending := signals.get(row.args[-1]):
                        row.signal("go", pending.pop(0))

    assert async_to_sync(root.aget_result)() == answer
    assert set(Counter(row.args[-1] for row in Job.objects.all()).values()) == {1}
    assert not Signal.objects.exists()
    # A step is repeated only for the kill that came between its function and its save.
    assert max(player.steps.values(), default=1) <= 3
