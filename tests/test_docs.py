"""The manual's code runs, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pygame
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = {
    page: blocks
    for page in PAGES
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
}


@pytest.mark.parametrize("page", BLOCKS, ids=lambda page: page.name)
def test_a_pages_code_runs_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "page.py"
    script.write_text("\n".join(BLOCKS[page]))
    runpy.run_path(str(script), run_name="__main__")


def test_links_and_named_scripts_exist():
    missing = []
    for page in PAGES:
        text = page.read_text()
        links = re.findall(r"\]\((?!http|#)([^)#\s]+)", re.sub(r"(?s)```.*?```", "", text))
        missing += [(page.name, link) for link in links if not (page.parent / link).exists()]
        files = re.findall(r"\b(?:scripts|tests)/[\w/]+\.(?:py|yml)", text)
        missing += [(page.name, file) for file in files if not (ROOT / file).exists()]
    assert not missing


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_pendulum_script_learns_and_shows_a_controller(monkeypatch, capsys):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    pygame.display.quit()
    clock = type("Clock", (), {"tick": lambda self, rate: None})
    monkeypatch.setattr("pygame.time.Clock", clock)
    runpy.run_path(str(ROOT / "scripts" / "watch_pendulum.py"), run_name="__main__")
    assert "300" in capsys.readouterr().out.split("steps.")[1]
