"""Capturing a write. Beside `internals/`, this is the only folder that uses private Django.

Django has no signal for bulk writes, and sends post_save after its own commit. So once a model is
watched, `patches` wraps the few methods that every ORM write passes through. A write that no
handler listens to goes straight on to Django. Any other takes four steps in one transaction:

1. Lock the rows that it is about to change, and read them.
2. Let Django run its own statements, narrowed where necessary to those rows.
3. Read the rows again, or take them from a RETURNING clause.
4. Hand each pair of old and new row to `events.dispatch`, which stores the jobs.

`write` holds these steps, and `save`, `bulk` and `delete` apply them to each kind of write.
Three things must stay true:

- No row is written that was not locked and read first. That is why a record's events join up.
- Values come from the database: never from an instance, a manager or a query cache.
- The write returns and raises what it would unwatched. `make conformance` holds us to that.
"""
