"""Runs the Python blocks of the README and of each page in docs/, a fresh project to a page.

A block that starts with a comment such as `# shop/jobs.py` or `# settings.py` is appended to that
file. The others then run in order in one module, which already holds what those files define and
a saved `lead`, `order`, `product` and `user`. Tests in a `# shop/tests.py` block are run too.
"""

import ast
import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.project.pages import FENCE, append, blocks, user_environment
from tests.support import ROOT
from tests.support.processes import run

pytestmark = pytest.mark.once

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def python_blocks(page):
    return [block for block in blocks(page) if block.language in {"python", "py"}]


def write_project(directory, file_blocks):
    """Return the modules that the page wrote to."""
    shutil.copytree(Path(__file__).with_name("docs_project"), directory)
    (directory / "shop/examples.py").touch()
    files = {}
    for block in file_blocks:
        name = "settings.py" if block.file.endswith("/settings.py") else block.file
        files[name] = files.get(name, "") + block.code

    stock = directory / "shop/models.py"
    replaced = re.findall(r"^class (\w+)", files.get("shop/models.py", ""), re.MULTILINE)
    nodes = ast.parse(stock.read_text()).body
    stock.write_text(ast.unparse([n for n in nodes if getattr(n, "name", "") not in replaced]))

    for name, code in files.items():
        append(directory / name, code)
    for app in sorted({"shop"} | {name.split("/")[0] for name in files if "/" in name}):
        (directory / app / "__init__.py").touch()
        install = f"if {app!r} not in INSTALLED_APPS: INSTALLED_APPS += [{app!r}]"
        append(directory / "settings.py", install)
    return [name.removesuffix(".py").replace("/", ".") for name in files if name != "settings.py"]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if python_blocks(page) and page.name != "tutorial.md"],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, tmp_path):
    project = tmp_path / "project"
    found = python_blocks(page)
    modules = write_project(project, [block for block in found if block.file])
    loose = [(block.line, block.code) for block in found if not block.file]
    plan = json.dumps({"page": str(page), "modules": modules, "blocks": loose})
    options = {"cwd": project, "env": user_environment(DJANGO_SETTINGS_MODULE="settings")}

    run([sys.executable, "run_page.py"], input=plan, **options)
    if tests := [*project.glob("*/test*.py")]:
        run([sys.executable, "-m", "pytest", "-q", *tests], **options)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_that_exist(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)[^)]*\)", FENCE.sub("", page.read_text()))

    assert [target for target in targets if not (page.parent / target).exists()] == []
