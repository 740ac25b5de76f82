"""The job row: reading, locking and moving it. This package knows no feature.

Three rules keep it free of deadlocks and of planner cliffs:

- An enqueue only inserts.
- Everyone takes locks in one order: batches by id, and then jobs by id. `rows.lock_with_batches` is
  how. A worker skips locked rows and comes back for them, but keeps to the order too, since MariaDB
  can take a skip for a wait. A workflow and its descendants are locked together, in that order. A
  child or a signal never waits for a parent's lock, and leaves a timer instead.
- A statement that has ids names nothing but the ids, and the rest is checked under the lock. A
  queue's statistics are always stale, so any second index on offer may turn into a full scan.
"""
