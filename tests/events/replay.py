class Replica:
    """Tables rebuilt from events alone. Every event must follow from the ones before it."""

    def __init__(self):
        self.tables = {}

    def apply(self, event):
        table = self.tables.setdefault(event.model, {})
        if event.action == "create":
            assert event.pk not in table, event
            table[event.pk] = event.data
        elif event.action == "delete":
            assert table.pop(event.pk) == event.data, event
        else:
            row = table[event.pk]
            assert event.changes, event
            for name, (old, new) in event.changes.items():
                assert row[name] == old != new, (event, name)
                row[name] = new
            assert row == event.data, event

    def rows(self, model):
        return [row for _, row in sorted(self.tables.get(model, {}).items())]


def stored(model):
    return list(model.objects.order_by("pk").values())
