import asyncio

import pytest

from django_jobs import JobFailed
from tests.apps.flows import jobs
from tests.apps.flows.models import Item
from tests.workflows.support import begin, children, go_on

pytestmark = pytest.mark.django_db


def test_every_wait_is_awaited():
    row = go_on(jobs.whole_async.enqueue(3))
    row.signal("factor", 10)
    assert go_on(row, scheduled=True).result == 120


def test_async_for_resumes_and_its_items_have_their_own_children():
    Item.objects.bulk_create(Item(number=n) for n in range(3))
    answers = {}

    async def body(run):
        async for item in run.each("items", Item.objects.all()):
            answers[item.number] = await run.call("double", jobs.double.prepare(item.number))

    assert (begin(body, kind=jobs.async_flow).state, answers) == ("done", {0: 0, 1: 2, 2: 4})


def test_waits_in_several_tasks_run_side_by_side_and_lose_no_step():
    runs = []

    async def slow():
        await asyncio.sleep(0.02)
        runs.append("slow")

    async def body(run):
        calls = [run.call(name, jobs.echo.prepare()) for name in "ab"]
        return await asyncio.gather(*calls, run.wait_for("c"), run.step("slow", slow))

    row = begin(body, kind=jobs.async_flow)
    assert children().signal("go", 1) == 2
    row.signal("c", 2)
    assert (go_on(row).result, runs) == ([[1], [1], 2, None], ["slow"])


def test_a_task_group_passes_on_suspensions_and_failures():
    jobs.broken.add(1)

    async def body(run):
        async with asyncio.TaskGroup() as group:
            task = group.create_task(run.call("child", jobs.double.prepare(1)))
        return task.result()

    row = begin(body, kind=jobs.async_flow)
    assert (row.state, row.attempts) == ("failed", 1)
    jobs.broken.clear()
    row.retry()
    assert go_on(row).result == 2


@pytest.mark.once
def test_a_step_that_waits_inside_does_not_hold_up_its_own_suspension():
    jobs.broken.add(1)

    async def body(run):
        async def inner():
            with pytest.raises(JobFailed):
                await asyncio.gather(run.call("child", jobs.double.prepare(1)))
            return "handled"

        return await run.step("outer", inner)

    assert begin(body, kind=jobs.async_flow).result == "handled"


@pytest.mark.once
def test_a_task_that_waits_does_not_hold_up_another():
    asked = []

    async def body(run):
        async def approval():
            return await run.wait_for("approved")

        async def request():
            await run.step("draft", int)
            quote = await run.call("quote", jobs.double.prepare(2))
            await Item.objects.acount()
            await run.step("ask", asked.append, quote)

        return await asyncio.gather(approval(), request())

    row = begin(body, kind=jobs.async_flow)
    assert (row.is_waiting, asked) == (True, [4])
    row.signal("approved", "yes")
    assert (go_on(row).result, asked) == (["yes", None], [4])


@pytest.mark.once
def test_tasks_that_could_swap_their_answers_are_refused():
    async def body(run):
        async def part(number):
            await run.step(f"pause {number}", asyncio.sleep, 0.01 * (2 - number))
            return await run.call("double", jobs.double.prepare(number))

        return await asyncio.gather(part(1), part(2))

    row = begin(body, kind=jobs.async_flow)
    assert row.state == "failed"
    assert "Two tasks use the name 'double' at once" in row.last_error


@pytest.mark.once
def test_a_step_that_swallows_its_suspension_is_not_saved():
    async def body(run):
        async def careless():
            [answer] = await asyncio.gather(run.wait_for("go"), return_exceptions=True)
            return str(answer)

        return await run.step("outer", careless)

    row = begin(body, kind=jobs.async_flow)
    row.signal("go", "answer")
    assert go_on(row).result == "answer"
