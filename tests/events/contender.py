"""Writes rows that other processes are writing too: `python -m tests.events.contender SEED`."""

import sys
from contextlib import suppress
from random import Random

import django

django.setup()

from django.db import IntegrityError  # noqa: E402
from django.db.models import F  # noqa: E402

from tests.apps.events.models import watched  # noqa: E402
from tests.events.writes import upsert  # noqa: E402
from tests.support import wait_for  # noqa: E402

Item, Child = watched.Item, watched.Child
random = Random(sys.argv[1])
rounds = int(sys.argv[2])

print("ready", flush=True)
wait_for(watched.Group.objects.exists)
for number in range(rounds):
    n = random.randrange(1_000_000)
    row = random.choice([Item, Child]).objects.filter(code__startswith="hot").order_by("?")[0]
    row.n = n
    row.save(update_fields=random.choice([["n"], None]))
    random.choice([Item, Child]).objects.filter(code__startswith="hot").update(n=F("n") + 1)
    Item.objects.bulk_update([row], ["n"])

    # Everyone races for the same new rows, and to be the one who claims the second.
    pk = -3 - 3 * number
    Item.objects.bulk_create([Item(pk=pk, code=f"a{number}")], **upsert("id"))
    Item.objects.bulk_create([Item(pk=pk + 1, code=f"b{number}")], ignore_conflicts=True)
    with suppress(IntegrityError):
        Item(pk=pk + 2, code=f"c{number}", n=n).save()
    if Item.objects.filter(pk=pk + 1, n=0).update(n=1):
        print("claimed", number)
    Item.objects.filter(pk=pk).delete()
