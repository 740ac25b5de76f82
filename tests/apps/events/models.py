import uuid
from types import SimpleNamespace

from django.db import models
from django.db.models.functions import Lower, Now

from django_jobs import Events, On, watch
from tests.apps.events.fields import CodeField, EncryptedField, LowerField, PointField, SaltedField

NOTE = "tests.apps.events.jobs.note"
EVERYTHING = {"create": [NOTE], "update": [NOTE], "delete": [NOTE]}


class Owner(models.Model):
    name = models.CharField(max_length=50, default="")


class Label(models.Model):
    pass


class Lead(models.Model):
    name = models.CharField(max_length=50, default="")
    email = models.CharField(max_length=50, unique=True, null=True)
    status = models.CharField(max_length=20, default="new", db_index=True)
    n = models.IntegerField(default=0)
    owner = models.ForeignKey(Owner, models.SET_NULL, null=True, related_name="leads")
    reviewer = models.ForeignKey(Owner, models.SET_NULL, null=True, related_name="+")
    keeper = models.ForeignKey(Owner, models.CASCADE, null=True, related_name="kept")
    labels = models.ManyToManyField(Label, related_name="leads")
    touched = models.DateTimeField(auto_now=True)

    events = Events(**EVERYTHING)


watch(Lead.labels.through, create=NOTE, delete=NOTE)


class LeadProxy(Lead):
    class Meta:
        proxy = True


class Remark(models.Model):
    # Its reverse accessor takes the place of the declaration on Lead.
    lead = models.ForeignKey(Lead, models.CASCADE, related_name="events")
    fallback = models.ForeignKey(Owner, models.SET_DEFAULT, null=True, default=None)

    on = Events(**EVERYTHING)


class Sample(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    price = models.DecimalField(max_digits=6, decimal_places=2, null=True)
    n = models.IntegerField(db_default=7)
    double = models.GeneratedField(
        expression=models.F("n") * 2, output_field=models.IntegerField(), db_persist=True
    )
    moment = models.DateTimeField(null=True)
    span = models.DurationField(null=True)
    flag = models.BooleanField(default=False)
    meta = models.JSONField(default=list)
    body = models.TextField(default="")
    file = models.FileField(blank=True)
    point = PointField(max_length=20, null=True)
    salted = SaltedField(max_length=50, default="")
    blob = models.BinaryField(null=True)
    password = models.CharField(max_length=50, default="")
    public_key = models.CharField(max_length=50, default="")
    token_count = models.IntegerField(default=0)
    diagnosis = models.CharField(max_length=50, default="")

    events = Events(**EVERYTHING, include=["public_key"], exclude=["diagnosis"])


class Seat(models.Model):
    pk = models.CompositePrimaryKey("row", "number")
    row = models.CharField(max_length=5)
    number = models.IntegerField()
    holder = models.CharField(max_length=20, default="")

    events = Events(**EVERYTHING)


class Account(models.Model):
    email = models.CharField(max_length=50)
    folded = models.GeneratedField(
        expression=Lower("email"),
        output_field=models.CharField(max_length=50),
        db_persist=True,
        unique=True,
    )
    n = models.IntegerField(default=0)

    events = Events(**EVERYTHING)


class Visible(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(hidden=False)


class Audited(models.Model):
    events = Events(**EVERYTHING)

    class Meta:
        abstract = True


class Page(Audited):
    hidden = models.BooleanField(default=False)

    objects = Visible()


class Draft(Audited):
    events = None


class Place(Audited):
    name = models.CharField(max_length=50, default="")


class Cafe(Place):
    seats = models.IntegerField(default=0)

    events = Events(**EVERYTHING)


class Shop(Place):
    pass


class Licence(models.Model):
    licence_id = models.AutoField(primary_key=True)
    number = models.IntegerField(default=0)

    events = Events(**EVERYTHING)


class Bar(Place, Licence):
    own_events = Events(**EVERYTHING)


class Plain(models.Model):
    """Has no events until a test declares some."""

    name = models.CharField(max_length=50, default="")
    n = models.IntegerField(default=0)
    parent = models.ForeignKey("self", models.CASCADE, null=True)
    touched = models.DateTimeField(auto_now=True)


class PlainProxy(Plain):
    class Meta:
        proxy = True


class Legacy(models.Model):
    """Calls a column its primary key that is not unique, as models of old tables often do."""

    n = models.IntegerField(primary_key=True)
    name = models.CharField(max_length=50)

    events = Events(**EVERYTHING)

    class Meta:
        managed = False
        db_table = "events_plain"


class Voucher(models.Model):
    secret = CodeField(max_length=8, primary_key=True)

    events = Events(**EVERYTHING)


class Visit(models.Model):
    voucher = models.ForeignKey(Voucher, models.CASCADE)
    reset_token = models.UUIDField(default=uuid.uuid4)
    passport = EncryptedField(max_length=50, default="")

    events = Events(**EVERYTHING)

    class Meta:
        order_with_respect_to = "voucher"


class Tick(models.Model):
    at = models.DateTimeField(primary_key=True, db_default=Now())
    n = models.IntegerField(default=0)

    events = Events(**EVERYTHING)


class Reading(models.Model):
    pk = models.CompositePrimaryKey("sensor", "at")
    sensor = models.IntegerField(default=1)
    at = models.DateTimeField(db_default=Now())
    n = models.IntegerField(default=0)

    events = Events(**EVERYTHING)


class Coupon(models.Model):
    code = LowerField(max_length=8, primary_key=True, default="SPRING")
    n = models.IntegerField(default=0)

    events = Events(**EVERYTHING)


def family(prefix):
    """Related models, made twice so that a watched set can be compared with an unwatched one."""

    def model(name, base=models.Model, /, **attributes):
        return type(prefix + name, (base,), {"__module__": __name__, **attributes})

    group = model("Group", name=models.CharField(max_length=10, default=""))
    item = model(
        "Item",
        code=models.CharField(max_length=10, unique=True),
        n=models.IntegerField(default=0),
        meta=models.JSONField(default=list),
        due=models.DateTimeField(null=True),
        owner=models.ForeignKey(group, models.SET_NULL, null=True, related_name="owned"),
        backup=models.ForeignKey(
            group, models.SET_DEFAULT, null=True, default=None, related_name="+"
        ),
        home=models.ForeignKey(group, models.CASCADE, null=True, related_name="housed"),
        groups=models.ManyToManyField(group, related_name="members"),
    )
    return SimpleNamespace(
        Group=group,
        Item=item,
        Proxy=model("Proxy", item, Meta=type("Meta", (), {"proxy": True})),
        Child=model("Child", item, extra=models.IntegerField(default=0)),
        Link=item.groups.through,
    )


watched, twin = family("Watched"), family("Twin")
for model in (watched.Group, watched.Item, watched.Child, watched.Link):
    watch(model, create=NOTE, update=On(NOTE), delete=NOTE)
