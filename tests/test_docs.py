"""The README and the docs stay true: their Python runs, and their links and transcripts hold."""

import html
import re
import shlex
import textwrap
from pathlib import Path

import numpy as np
import pytest

import graphcore as gx
from graphcore import distributed, nn, optim
from graphcore.cli import main
from graphcore.ir import ops

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUN_APART = {"README", "tutorial", "pytorch"}
NO_REFERENCE = {"README", "tutorial", "concepts", "limits", "ops", "architecture", "testing"}


def blocks(page, language):
    """The fenced blocks in a language, each with the number of lines that come before it."""
    text = page.read_text(encoding="utf-8")
    fences = re.finditer(rf"^( *)```{language}\n(.*?)^\1```", text, re.MULTILINE | re.DOTALL)
    return [(text.count("\n", 0, fence.start(2)), textwrap.dedent(fence[2])) for fence in fences]


def run_page(page, with_torch=False):
    """Runs a page's blocks in order, as one script whose line numbers are the page's."""
    names = {"__name__": "__main__"}
    for line, code in blocks(page, "python"):
        if with_torch or "import torch" not in code:
            exec(compile("\n" * line + code, page, "exec"), names)
    return names


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.stem not in RUN_APART],
    ids=lambda page: page.name,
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


def test_links_lead_to_headings():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = [
        f"{page.name}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in re.findall(r"\]\(([\w./-]*)#([^)]*)\)", page.read_text("utf-8"))
        if anchor not in anchors(page.parent / (target or page.name))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    _, table = (ROOT / "README.md").read_text("utf-8").split("## Docs")
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in table]


def quoted(page):
    """What a page has in backticks, outside its fenced blocks."""
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    return re.findall(r"`([^`]+)`", prose)


def test_every_public_name_can_be_looked_up():
    spans = [span for page in PAGES if page.stem not in NO_REFERENCE for span in quoted(page)]
    # Arguments do not count: `axis` in `sum(x, axis)` documents no name.
    entries = [re.sub(r"\(.*", "", span) for span in spans]
    documented = {word for entry in entries for word in re.findall(r"\w+", entry)}
    names = {name for package in (gx, nn, optim, distributed) for name in package.__all__}
    for kind in gx.Graph, gx.Tensor, gx.Program, gx.GradStore, nn.Module, optim.Optimizer:
        names |= {name for name in vars(kind) if not name.startswith("_")}
    assert not names - documented


def test_every_op_is_listed_with_its_attributes():
    listed = quoted(ROOT / "docs/ops.md")
    forms = [
        f"{name} {{{', '.join(op.attr_names)}}}" if op.attr_names else name
        for name, op in ops.BY_NAME.items()
    ]
    assert not [form for form in forms if form not in listed]


def test_the_picture_is_what_graphc_draws():
    """docs/fused.py has the command that draws it again."""
    with pytest.raises(SystemExit, match="0"):
        main(["dump", f"{ROOT}/docs/fused.py:step", "--stage", "kernels", "-o", "fused.dot"])
    labels = re.findall(r'label="((?:\\.|[^"])*)"', Path("fused.dot").read_text("utf-8"))
    lines = [line for label in labels for line in label.replace('\\"', '"').split("\\n")]
    drawn = re.findall(r">([^<]*)</text>", (ROOT / "docs/fused.svg").read_text("utf-8"))
    assert sorted(map(html.unescape, drawn)) == sorted(lines)


def test_the_tutorials_command_runs_on_the_files_that_it_wrote():
    page = ROOT / "docs/tutorial.md"
    data = run_page(page)["data"]
    with pytest.raises(SystemExit, match="0"):
        main([*shlex.split(blocks(page, "sh")[0][1])[1:], "-o", "chances.npy"])
    assert ((np.load("chances.npy") > 0.5) == data["y"]).mean() > 0.95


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
