"""Which calls share a key or a limit, and which definitions are refused."""

import enum
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from django_jobs import Event, Limit, chain, job
from django_jobs.api import registry
from django_jobs.checks import check_all
from django_jobs.testing import run_jobs
from tests.apps.keys import jobs
from tests.apps.keys.models import Article, Deal
from tests.concurrency.support import start

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


class Colour(enum.Enum):
    RED = "red"


@pytest.fixture
def define(monkeypatch):
    monkeypatch.setattr(registry, "definitions", dict(registry.definitions))

    def define(name="sync", **options):
        def sync(shop_id, order=None):
            pass

        definition = job(sync, name=f"shop.{name}", **options)
        definition.loaded_at_startup = True
        return definition

    return define


def test_keys_that_a_collation_would_confuse_stay_distinct(ran):
    keys = ["job", "JOB", "jöb", "job ", "😀", "😁", "\0", "x" * 10_000, "x" * 10_000 + "y"]
    for key in keys:
        jobs.unique.enqueue(key=key)
    assert len(start()) == len(keys)


def test_different_values_never_share_a_key(db):
    article, deal = Article.objects.create(pk=7), Deal.objects.create(pk=7)
    calls = [(1, 23), (12, 3), (None,), ("None",), (article,), (deal,)]
    assert len({jobs.joined.prepare(*args).key_hash for args in calls}) == len(calls)
    assert jobs.unique.prepare().key_hash != jobs.ordered.prepare().key_hash


@pytest.mark.once
@pytest.mark.parametrize(
    ("one", "other"),
    [
        (5, "5"),
        (Colour.RED, "red"),
        (NOON, NOON.astimezone(ZoneInfo("Asia/Tokyo"))),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
    ],
)
def test_two_spellings_of_a_value_share_a_key(one, other):
    assert jobs.unique.prepare(key=one).key_hash == jobs.unique.prepare(key=other).key_hash


@pytest.mark.once
def test_the_default_key_is_the_arguments_however_they_are_passed():
    prepare = jobs.whole.prepare
    same = [prepare(1, x=1, y=2), prepare(1, 0, y=2, x=1), prepare(b=0, a=1, x=1, y=2)]
    assert len({call.key_hash for call in same}) == 1
    assert len({call.key_hash for call in [same[0], prepare(1), prepare(1, 1), prepare(2)]}) == 4


def test_a_scoped_context_splits_keys_and_keyed_limits_but_not_a_fixed_limit(ran, settings):
    settings.DJANGO_JOBS = {"CONTEXTS": ["tests.apps.keys.jobs.Tenant"]}
    for tenant in ("north", "south"):
        with jobs.Tenant().restore(tenant):
            for _ in range(3):
                jobs.unique.enqueue("unique")
                jobs.pair.enqueue("pair")
                jobs.metered.enqueue("metered")
    labels = sorted(row.args[0] for row in start())
    assert labels == ["metered"] * 3 + ["pair"] * 4 + ["unique"] * 2


def test_an_event_that_cannot_fill_its_template_fails_and_cannot_join_a_chain(ran):
    call = jobs.push_change.prepare(Event("update", "keys.deal", 1, {}))
    row = call.enqueue()
    assert (row.state, run_jobs()) == ("failed", 0)
    assert "tenant_id" in row.last_error
    with pytest.raises(ValueError, match="tenant_id"):
        chain(call)


@pytest.mark.once
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unique": True, "key": "{shop}"}, "Did you mean .*shop_id"),
        ({"limit": Limit("crm:{tenant}", concurrency=1)}, "not one of its arguments"),
        ({"unique": True, "key": "{shop_id"}, "malformed"),
        ({"unique": True, "key": "{}"}, "must name what it reads"),
        ({"unique": True, "key": "{0}"}, "must name what it reads"),
        ({"unique": True, "key": "shop_id"}, 'Write "{shop_id}"'),
        ({"unique": True, "key": lambda shop_id: shop_id}, "named by text"),
        ({"key": "{shop_id}"}, "key does nothing alone"),
        ({"unique": True, "ordered": True}, "Choose one"),
        ({"debounce": 5, "once_per": 5}, "Choose one"),
        ({"debounce": 5, "unique": False}, "implies unique"),
        ({"debounce": 0}, "more than 0"),
        ({"limit": "10/s"}, "must be a Limit"),
    ],
)
def test_a_mistake_is_refused_when_the_job_is_defined(define, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        define(**options)


@pytest.mark.once
@pytest.mark.parametrize("key", ["{order.nothing}", "{order[0]}", "{order.conjugate}"])
def test_a_template_that_cannot_be_filled_is_refused_at_the_enqueue(define, key):
    with pytest.raises(ValueError, match="shop.sync.*cannot be filled"):
        define(unique=True, key=key).prepare(1, 5)


@pytest.mark.once
@pytest.mark.parametrize(
    ("rate", "read"),
    [
        ("100/m", (100, 60)),
        (" 100 / Min ", (100, 60)),
        ("100 per minute", (100, 60)),
        ("5/15 minutes", (5, 900)),
        ("1,000/hour", (1000, 3600)),
        ("10_000/d", (10_000, 86400)),
    ],
)
def test_a_rate_is_read_as_people_type_it(rate, read):
    limit = Limit("api", rate=rate)
    assert (limit.starts, limit.period) == read


@pytest.mark.once
@pytest.mark.parametrize("rate", [100, "100", "0/s", "1,5/s", "0.5/s", "5/0s", "5/month", "-1/s"])
def test_a_rate_that_is_unclear_is_refused(rate):
    with pytest.raises(ValueError, match="write the rate like"):
        Limit("api", rate=rate)


@pytest.mark.once
@pytest.mark.parametrize("concurrency", [None, 0, True, "2", 1.5])
def test_a_limit_needs_a_whole_concurrency_or_a_rate(concurrency):
    with pytest.raises(ValueError, match="concurrency"):
        Limit("api", concurrency=concurrency)


@pytest.mark.once
def test_limits_that_can_have_one_name_must_agree(define):
    define("one", limit=Limit("shop:{shop_id}", concurrency=1))
    define("two", limit=Limit("shop:{order.shop_id}", concurrency=1))
    assert "django_jobs.E003" not in [message.id for message in check_all()]
    define("three", limit=Limit("shop:{order}", concurrency=2))
    assert [m.obj for m in check_all() if m.id == "django_jobs.E003"] == ["shop.three"]
