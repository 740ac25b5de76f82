"""Random writes, each of which makes the same choices for any family of models and seed."""

from datetime import UTC, datetime, timedelta

from django.db import connection
from django.db.models import F, Q

WRITES = []
DAY = timedelta(days=1)
DATES = [None, *(datetime(2027, 4, day, tzinfo=UTC) for day in (1, 2, 3))]


def write(function):
    WRITES.append(function)
    return function


def some(model, random):
    rows = list(model.objects.order_by("pk"))
    return random.sample(rows, random.randint(0, min(len(rows), 4)))


def values(models, random):
    groups = [None, *models.Group.objects.order_by("pk")]
    everything = {
        "code": f"c{random.randrange(25)}",
        "n": random.randrange(4),
        "meta": random.choice([[], [1], {"a": None}]),
        "due": random.choice(DATES),
        **{name: random.choice(groups) for name in ("owner", "backup", "home")},
    }
    return {n: v for n, v in everything.items() if n == "code" or random.random() < 0.6}


def kind(models, random):
    return random.choice([models.Item, models.Proxy, models.Child])


def selection(models, random):
    conditions = [Q(), Q(n__lt=2), Q(owner__name="a"), Q(groups__name="b"), ~Q(code__lt="c2")]
    return kind(models, random).objects.filter(random.choice(conditions))


@write
def create_group(models, random):
    return models.Group.objects.create(name=random.choice("ab")).pk


@write
def create(models, random):
    return kind(models, random).objects.create(**values(models, random)).pk


@write
def save(models, random):
    for row in some(kind(models, random), random):
        changes = values(models, random)
        del changes["code"]
        for name, value in changes.items():
            setattr(row, name, value)
        row.extra = random.randrange(2)
        row.save(update_fields=random.choice([None, None, ["n"], ["owner_id", "meta", "due"]]))


@write
def save_over(models, random):
    for row in some(models.Item, random):
        models.Child(pk=row.pk, code=row.code, n=random.randrange(4)).save()


@write
def get_or_update_or_create(models, random):
    manager, defaults = kind(models, random).objects, values(models, random)
    method = random.choice([manager.get_or_create, manager.update_or_create])
    row, created = method(code=defaults.pop("code"), defaults=defaults)
    return row.pk, created


@write
def bulk_create(models, random):
    options = random.choice([{}, {"ignore_conflicts": True}, upsert(), upsert()])
    rows = [random.choice([models.Item, models.Proxy])(**values(models, random)) for _ in "abcd"]
    models.Item.objects.bulk_create(rows, random.choice([None, 1, 3]), **options)
    return [row.pk for row in rows]


def upsert(key="code"):
    target = [key] if connection.features.supports_update_conflicts_with_target else None
    return {
        "update_conflicts": True,
        "update_fields": ["n", "owner", "due"],
        "unique_fields": target,
    }


@write
def bulk_update(models, random):
    model = kind(models, random)
    rows = some(model, random)
    for row in rows:
        row.n = random.choice([0, 1, F("n") + 1])
        row.due = random.choice(DATES)
    return model.objects.bulk_update(rows, ["n", "due"], random.choice([None, 2]))


@write
def update(models, random):
    rows = selection(models, random)
    changes = random.choice([{"n": F("n") + 1}, {"n": 1, "owner": None}, {"meta": [2]}])
    changes |= random.choice([{}, {"due": F("due") + DAY}, {"due": random.choice(DATES)}])
    return rows.update(**changes, **({"extra": 3} if rows.model is models.Child else {}))


@write
def relate(models, random):
    for group in some(models.Group, random)[:1]:
        manager = random.choice([group.owned, group.members])
        rows = some(models.Item, random)
        method = random.choice(["add", "add", "set", "remove", "clear"])
        if method == "remove":
            rows = list(manager.order_by("pk")[:2])
        getattr(manager, method)(*{"set": [rows], "clear": []}.get(method, rows))


@write
def delete(models, random):
    choice = random.randrange(5)
    if choice == 0:
        return selection(models, random).filter(n=random.randrange(4)).delete()[0]
    model = models.Group if choice < 3 else kind(models, random)
    keep = model is models.Child and random.random() < 0.5
    return [row.delete(keep_parents=keep)[0] for row in some(model, random)[:1]]
