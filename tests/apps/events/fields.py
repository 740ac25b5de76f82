import secrets

from django.db import models


class Point:
    """Has no __eq__, and is nothing that a job could carry."""

    def __init__(self, x, y):
        self.x, self.y = x, y


class PointField(models.CharField):
    def from_db_value(self, value, expression, connection):
        return value and Point(*map(int, value.split(",")))

    def get_prep_value(self, value):
        return f"{value.x},{value.y}" if isinstance(value, Point) else value


class SaltedField(models.CharField):
    """Stores one value differently each time, as an encrypted field does."""

    def from_db_value(self, value, expression, connection):
        return value[8:]

    def get_prep_value(self, value):
        return secrets.token_hex(4) + value


class EncryptedField(SaltedField):
    pass


class CodeField(models.CharField):
    """Makes up its value as the row is inserted, as slug and short-id fields do."""

    def pre_save(self, instance, add):
        if not getattr(instance, self.attname):
            setattr(instance, self.attname, secrets.token_hex(4))
        return super().pre_save(instance, add)


class LowerField(models.CharField):
    """Loads a value in another form than the one that it stores."""

    def from_db_value(self, value, expression, connection):
        return value and value.lower()
