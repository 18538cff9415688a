"""The README and the docs stay true: their Python runs, and their links and transcripts hold."""

import re
import shlex
import textwrap
from pathlib import Path

import pytest

from graphcore.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    """The fenced blocks in a language, each with the number of lines that come before it."""
    text = page.read_text(encoding="utf-8")
    fences = re.finditer(rf"^( *)```{language}\n(.*?)^\1```", text, re.MULTILINE | re.DOTALL)
    return [(text.count("\n", 0, fence.start(2)), textwrap.dedent(fence[2])) for fence in fences]


def run_page(page):
    """Runs a page's blocks in order, as one script whose line numbers are the page's."""
    names = {"__name__": "__main__"}
    for line, code in blocks(page, "python"):
        exec(compile("\n" * line + code, page, "exec"), names)
    return names


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES[1:] if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_python_on_a_page_runs(page):
    assert run_page(page).keys() > {"__name__", "__builtins__"}


def test_the_readme_example_learns():
    names = run_page(ROOT / "README.md")
    assert (names["predict"](names["images"]) == names["labels"]).mean() > 0.99


def test_links_lead_to_files():
    broken = [
        f"{page.name}: {target}"
        for page in PAGES
        for target in re.findall(r"\]\(([\w./-]+\.\w+|[\w./-]+/)[#)]", page.read_text("utf-8"))
        if not (page.parent / target).exists()
    ]
    assert not broken


def test_the_transcripts_of_graphc_are_what_it_prints(capfd):
    def without_times(text):
        return re.sub(r" +(\d+\.\d|ms)  ", " ", text)

    page = ROOT / "docs/graphc.md"
    Path("model.py").write_text(blocks(page, "python")[0][1])
    assert blocks(page, "console")
    for _, transcript in blocks(page, "console"):
        line, _, shown = transcript.partition("\n")
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(line.removeprefix("$ graphc ")))
        assert without_times("".join(capfd.readouterr())) == without_times(shown)
