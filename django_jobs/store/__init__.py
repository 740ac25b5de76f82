"""Every change of a job's state, and the only home of SQL.

Three rules keep it free of deadlocks and of planner cliffs:

- An enqueue only inserts.
- A worker skips locked rows and comes back for them. Anyone who waits locks the batch first, and
  then the jobs in the order of their ids.
- A statement that has ids names nothing but the ids, and the rest is checked under the lock. A
  queue's statistics are always stale, so any second index on offer may turn into a full scan.
"""
