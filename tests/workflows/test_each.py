import tracemalloc

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_jobs.engine import loops
from django_jobs.engine.running_job import RunningJob
from django_jobs.workflows import journal, paging
from tests.apps.flows import jobs
from tests.apps.flows.models import Item
from tests.workflows.support import begin, go_on

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def items(db, monkeypatch):
    monkeypatch.setattr(paging, "CHUNK", 3)
    Item.objects.bulk_create(Item(number=n) for n in range(7))


def numbers(run, queryset=Item.objects):
    return (item.number for item in run.each("items", queryset))


def test_it_goes_by_primary_key_and_reports_progress():
    row = begin(lambda run: list(numbers(run, Item.objects.exclude(number=2).reverse())))
    assert (row.result, row.progress) == ([0, 1, 3, 4, 5, 6], (6, 6))


def test_it_goes_on_at_the_item_that_raised():
    seen = []

    def body(run):
        for number in numbers(run):
            seen.append(number)
            if seen == [0, 1, 2, 3, 4]:
                raise ValueError

    assert (begin(body).progress, seen) == ((7, 7), [0, 1, 2, 3, 4, 4, 5, 6])


def test_it_saves_its_position_as_it_goes(monkeypatch):
    monkeypatch.setattr(loops, "SAVE_EVERY", 0)
    # A process that is killed saves nothing on its way out.
    monkeypatch.setattr(RunningJob, "conclude", lambda *args: None)
    test_it_goes_on_at_the_item_that_raised()


def test_a_finished_loop_is_not_run_again():
    seen = []

    def body(run):
        seen.extend(numbers(run))
        run.sleep("nap", 60)

    assert (go_on(begin(body), scheduled=True).state, seen) == ("done", list(range(7)))


def test_it_gives_way_between_items_uncharged_and_repeats_none(monkeypatch):
    seen, runs = [], []
    gives_way = property(lambda job: len(seen) >= 2 * len(runs))
    monkeypatch.setattr(RunningJob, "should_yield", gives_way)

    def body(run):
        runs.append(run.attempt)
        for number in numbers(run):
            seen.append(number)  # noqa: PERF402

    row = begin(body, kind=jobs.once)
    assert (row.state, seen, runs) == ("done", list(range(7)), [1, 1, 1, 1])


def test_each_item_has_its_own_waits_and_children():
    answers = {}

    def body(run):
        for number in numbers(run):
            answers[number] = run.call("double", jobs.double.prepare(number))
        return run.call("double", jobs.double.prepare(50))

    assert (begin(body).result, answers) == (100, {n: n * 2 for n in range(7)})


def test_a_loop_inside_a_loop_runs_for_each_item():
    two = Item.objects.filter(number__lt=2)
    row = begin(lambda run: [(a, b) for a in numbers(run, two) for b in numbers(run, two)])
    assert row.result == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_after_a_break_a_resumed_job_breaks_at_the_same_item():
    def body(run):
        for number in numbers(run):
            if number == 4:
                break
        run.sleep("nap", 60)
        return number

    assert go_on(begin(body), scheduled=True).result == 4


def test_the_loop_may_delete_and_add_rows():
    def body(run):
        for item in run.each("items", Item.objects.all()):
            Item.objects.create(number=item.number + 10)
            item.delete()

    assert begin(body).state == "done"
    assert sorted(Item.objects.values_list("number", flat=True)) == list(range(10, 17))


@pytest.mark.parametrize(
    "shape",
    [
        lambda rows: rows.none(),
        lambda rows: rows.values(),
        lambda rows: rows.values("number"),
        lambda rows: rows.values_list(),
        lambda rows: rows.values_list("visits", "number", named=True),
        lambda rows: rows.values_list("visits", flat=True),
        lambda rows: rows.values_list("pk", flat=True),
    ],
)
def test_it_yields_what_the_queryset_does(shape):
    seen = []
    assert begin(lambda run: seen.extend(run.each("items", shape(Item.objects)))).state == "done"
    assert repr(seen) == repr(list(shape(Item.objects.order_by("pk"))))


@pytest.mark.once
def test_memory_is_constant_and_queries_go_by_the_chunk(monkeypatch):
    monkeypatch.setattr(paging, "CHUNK", 100)
    monkeypatch.setattr(loops, "SAVE_EVERY", 3600)
    Item.objects.bulk_create(Item(number=n) for n in range(7, 5000))

    def body(run, count):
        tracemalloc.start()
        with CaptureQueriesContext(connection) as queries:
            sum(numbers(run, Item.objects.filter(number__lt=count)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, len(queries)

    (few, _), (many, queries) = begin(body, 1000).result, begin(body, 5000).result
    assert many < 2 * few and queries == 50 + 5


@pytest.mark.parametrize("shape", [lambda rows: rows, lambda rows: rows.values("number")])
def test_a_wait_goes_on_in_its_item_even_if_that_has_left_the_queryset(shape):
    finished = []

    def body(run):
        for item in run.each("items", shape(Item.objects.filter(visits=0))):
            number = item["number"] if isinstance(item, dict) else item.number
            Item.objects.filter(number=number).update(visits=1)
            finished.append(run.call("double", jobs.double.prepare(number)))

    assert (begin(body).state, finished) == ("done", [2 * n for n in range(7)])


def test_an_item_that_is_deleted_during_its_wait_is_passed_over():
    finished = []

    def body(run):
        for item in run.each("items", Item.objects.filter(number__lt=2)):
            answer = run.wait_for("go")
            finished.append((item.number, answer))

    row = begin(body)
    Item.objects.filter(number=0).delete()
    row.signal("go", "yes")
    assert (go_on(row).state, finished) == ("done", [(1, "yes")])


def test_a_step_runs_once_for_each_item():
    sent = []

    def body(run):
        for item in run.each("items", Item.objects.all()):
            run.step("mail", sent.append, item.number)
            run.call("double", jobs.double.prepare(item.number))

    assert (begin(body).state, sent) == ("done", list(range(7)))


def test_the_steps_and_loops_of_finished_items_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(loops, "SAVE_EVERY", 0)
    monkeypatch.setattr(journal, "MAX_STEPS", 4)
    answers = []

    def body(run):
        for outer in run.each("outer", Item.objects.all()):
            for inner in run.each("inner", Item.objects.all()):
                answers.append(run.step("product", int.__mul__, outer.number, inner.number))
                if inner.number == 4:
                    break

    row = begin(body)
    assert (row.state, answers) == ("done", [a * b for a in range(7) for b in range(5)])
    assert [step.name for step in row.steps.all()] == ["outer"]


def test_a_step_after_a_break_belongs_to_no_item():
    charges = []

    def body(run):
        items = run.each("items", Item.objects.all())
        for item in items:
            item.delete()
            break
        run.step("charge", charges.append, 1)
        if Item.objects.count() > 5:
            raise ConnectionError

    assert (begin(body).state, charges) == ("done", [1])


def test_a_step_that_is_given_a_result_says_what_to_write():
    row = begin(lambda run: run.step("total", sum([1, 2])), kind=jobs.once)
    assert 'Write step("name", f, x)' in row.last_error
