"""Running jobs: a supervisor that runs no job code, and the child processes that do.

In the supervisor, `claimer` takes jobs from the database, `pool` hands them to the children, and
`recorder` writes their outcomes back. `heartbeat` publishes what `health` makes of all three.
"""
