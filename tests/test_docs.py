"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import matplotlib
import pytest

import fauve
from fauve.cli import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def examples(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def programs():
    """Yield each page's examples, and those of released manuals that differ from today's."""
    today = {page.name: examples(page.read_text("utf-8")) for page in PAGES}
    yield from (pytest.param(found, id=name) for name, found in today.items() if found)
    for manual in sorted(ROOT.glob("tests/released/manual-*.txt")):
        for name, text in re.findall(
            r"(?ms)^=== (\S+)$(.*?)(?=^=== |\Z)", manual.read_text("utf-8")
        ):
            if (found := examples(text)) != today.get(Path(name).name, [])[: len(found)]:
                yield pytest.param(found, id=f"{manual.stem}/{name}")


@pytest.mark.parametrize("program", list(programs()))
def test_the_examples_of_a_page_run_in_order(program, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, example in enumerate(program, 1):
        exec(compile(example, f"example {number}", "exec"), namespace)
    assert "fauve" in namespace


def test_the_released_manual_is_kept_whole():
    assert len(examples((ROOT / "tests/released/manual-0.1.0.txt").read_text("utf-8"))) == 41


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_manual_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_interface_page_names_everything_public():
    page = (ROOT / "docs" / "interface.md").read_text("utf-8")
    assert [name for name in fauve.__all__ if f"`{name}" not in page] == []
    assert [name for name in main.commands if f"`fauve {name}" not in page] == []
