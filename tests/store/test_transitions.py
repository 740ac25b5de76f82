"""The state machine is in one file, and the SQL and the diagram agree with its table."""

import ast
import re

import pytest

from django_jobs.db.base import CLAIM, FINISH
from django_jobs.store import rows, transitions
from tests.apps.keys import jobs
from tests.support import ROOT

pytestmark = pytest.mark.once

SOURCES = [path for path in ROOT.glob("django_jobs/**/*.py") if "migrations" not in path.parts]


def test_only_the_state_machine_assigns_a_rows_position():
    def assigns(path):
        return any(
            isinstance(node, ast.Attribute)
            and isinstance(node.ctx, ast.Store)
            and node.attr in transitions.POSITION
            and ast.unparse(node.value) in ("row", "link", "holder", "survivor")
            for node in ast.walk(ast.parse(path.read_text()))
        )

    assert [path.name for path in SOURCES if assigns(path)] == ["transitions.py"]


def test_sql_sets_a_state_only_in_the_claim_the_finish_and_a_signal():
    setting = re.compile(r"SET\s+state\b|Job\.objects[^\n]*\.update\([^)]*\bstate=")
    assert [path.name for path in SOURCES if setting.search(path.read_text())] == []
    claimed, finished = (re.match(r"state = '(\w+)'", sql)[1] for sql in (CLAIM, FINISH))
    waiting, woken = (
        re.match(r"state = '(\w+)'", sql)[1]
        for sql in (transitions.PLAINLY_SCHEDULED, transitions.MAKE_DUE)
    )
    assert {
        (waiting, woken),
        ("queued", claimed),
        ("blocked", claimed),
        (claimed, finished),
    } <= transitions.MOVES.keys()


def test_a_signal_in_sql_makes_a_legal_move():
    fragments = (transitions.PLAINLY_SCHEDULED, transitions.MAKE_DUE)
    assert tuple(re.search(r"state = '(\w+)'", sql)[1] for sql in fragments) in transitions.MOVES


def test_the_diagram_shows_exactly_the_legal_moves():
    text = (ROOT / "docs/architecture.md").read_text().replace("[*]", transitions.NEW)
    arrows = re.findall(r"^    (\w+) --> (\w+): (.+)$", text, re.MULTILINE)
    assert {(old, new): why for old, new, why in arrows} == transitions.MOVES


def test_an_illegal_move_is_refused(db):
    [row] = rows.read([jobs.plain.enqueue().pk])
    with pytest.raises(RuntimeError, match="from queued to done"):
        transitions.finish(row)
