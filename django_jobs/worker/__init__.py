"""Running jobs: a supervisor that runs no job code, and the child processes that do."""
