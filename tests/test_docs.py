"""The manual's code runs, its links lead somewhere, and its API reference is up to date."""

import re
import runpy
from pathlib import Path

import pygame
import pytest

import slstd_agents


def read(page):
    return page.read_text(encoding="utf-8")


ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = {
    page: blocks
    for page in PAGES
    if (blocks := re.findall(r"^```python\n(.*?)^```", read(page), re.DOTALL | re.MULTILINE))
}


@pytest.mark.parametrize("page", BLOCKS, ids=lambda page: page.name)
def test_a_pages_code_runs_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "page.py"
    script.write_text("\n".join(BLOCKS[page]), encoding="utf-8")
    runpy.run_path(str(script), run_name="__main__")


def prose(page):
    return re.sub(r"(?s)```.*?```", "", read(page))


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_a_pages_links_and_named_files_exist(page):
    missing = []
    for link in re.findall(r"\]\((?!http)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            missing.append(link)
    files = re.findall(r"\b(?:scripts|tests|slstd_agents)/[\w/]+\.(?:py|yml)", read(page))
    missing += [file for file in files if not (ROOT / file).exists()]
    assert not missing


def test_the_readme_lists_every_page():
    readme = read(PAGES[0])
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


@pytest.fixture(scope="module")
def reference_script():
    return runpy.run_path(str(ROOT / "scripts" / "reference.py"))


def test_the_reference_is_up_to_date(reference_script):
    fresh = reference_script["reference"]()
    assert read(reference_script["PAGE"]) == fresh, "run python scripts/reference.py"


def test_every_public_name_has_a_docstring(reference_script):
    entries = re.split(r"^(?=### |- \*\*)", reference_script["reference"](), flags=re.MULTILINE)
    assert [entry for entry in entries if reference_script["UNDOCUMENTED"] in entry] == []


def test_the_reference_covers_the_package(reference_script):
    names = re.findall(r"^### (\w+)", reference_script["reference"](), re.MULTILINE)
    assert set(slstd_agents.__all__) <= set(names)


def test_the_pendulum_script_learns_and_shows_a_controller(monkeypatch, capsys):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    pygame.display.quit()
    clock = type("Clock", (), {"tick": lambda self, rate: None})
    monkeypatch.setattr("pygame.time.Clock", clock)
    runpy.run_path(str(ROOT / "scripts" / "watch_pendulum.py"), run_name="__main__")
    assert "300" in capsys.readouterr().out.split("steps.")[1]
