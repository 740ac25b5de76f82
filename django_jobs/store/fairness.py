"""Letting groups of jobs take turns.

The groups that have jobs are served in the order of their hashes, a lap at a time, and each gives
its oldest jobs. A lap passes over the groups that had no job when it began. Otherwise new groups
could keep arriving ahead of it, and it would never come round to those behind.
"""

from collections.abc import Callable
from dataclasses import dataclass

from django_jobs.db.base import Group
from django_jobs.store import rows

# Given a group's hash and a count, lists at most so many of the groups that follow it.
type Finder = Callable[[int, int], list[Group]]

_BEFORE_ALL = -1


@dataclass
class Rotation:
    # The group that was served last, or None between laps.
    last_group: int | None = None
    # The highest job id when the lap began.
    horizon: int | None = None

    def next_turn(self, find: Finder, jobs: int, most_groups: int) -> tuple[list[Group], int]:
        """The groups that share the next `jobs` jobs, and how many each of them gives."""
        wanted = min(jobs, most_groups)
        if rest := self._rest_of_lap(find, wanted):
            return rest, 1
        groups = find(_BEFORE_ALL, wanted + 1)
        if len(groups) <= wanted:
            return groups, jobs // (len(groups) or 1)
        self.last_group, self.horizon = groups[wanted - 1].hash, rows.highest_id()
        return groups[:wanted], 1

    def _rest_of_lap(self, find: Finder, wanted: int) -> list[Group]:
        groups: list[Group] = []
        while self.last_group is not None and (missing := wanted - len(groups)):
            self.horizon = self.horizon or rows.highest_id()
            found = find(self.last_group, missing)
            groups += [group for group in found if group.first_id <= self.horizon]
            self.last_group = found[-1].hash if len(found) == missing else None
        return groups
