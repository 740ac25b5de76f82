"""The maintenance tasks: pruning old jobs and adding up the statistics."""
