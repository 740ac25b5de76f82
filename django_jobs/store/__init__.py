"""The job row: reading, locking and moving it. This package knows no feature.

Three rules keep it free of deadlocks and of planner cliffs:

- An enqueue only inserts.
- A worker skips locked rows and comes back for them. Anyone who waits for locks takes them in one
  order: batches by id, and then jobs by id. `rows.lock_with_batches` is how.
- A statement that has ids names nothing but the ids, and the rest is checked under the lock. A
  queue's statistics are always stale, so any second index on offer may turn into a full scan.
"""
