"""Opens the pages of `graphc dump` in headless Chromium, and gives its DOT to Graphviz."""

import os
import re
import shutil
import subprocess
import textwrap
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright

from graphcore.cli import main

PRELUDE = """import numpy as np, graphcore as gx, graphcore.nn as nn
def build():
    g = gx.Graph()
"""

MODEL = """
    x = g.input("x", ("n", 8))
    w = g.parameter("w", np.ones((8, 4), "float32"))
    hidden = gx.tanh((x * 1) @ w)
    return nn.softmax(hidden, -1), {w: w * 0.5}
"""

LARGE = """
    x = g.input("x", ("n", 8))
    for at in range(340):
        x = gx.tanh(x @ g.parameter(f"w{at}", np.eye(8, dtype="float32")) + 0.5) * x
    weights = [g.tensor(f"w{at}") for at in range(340)]
    gradients = gx.grad(x.sum(), weights)
    return x, {w: w - 0.1 * gradients[w] for w in weights}
"""

HOSTILE = [
    "</script><script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    '"]; forged [label="x',
    "\\N &lt; \\",
    "${data} $scripts <!--",
    "__proto__",
    "重み",
]

MISPLACED = """() => {
    const areas = [...document.querySelectorAll("#scene rect")].map(x => x.getBoundingClientRect());
    const meet = (a, b) =>
        a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    const holds = (a, b) =>
        a.left < b.left && b.right < a.right && a.top < b.top && b.bottom < a.bottom;
    return areas.filter((b, at) => areas.slice(0, at).some(a => meet(a, b) && !holds(a, b)));
}"""
"""Finds the boxes that overlap another, or stick out of their kernel."""

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-first-run",
]
"""So that the browser itself reaches for nothing."""

expect.set_options(timeout=60_000)


def installed(*names):
    """A program's path. In CI a missing one is a failure, as a skip would go unnoticed."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")


@pytest.fixture(scope="module")
def browser():
    path = installed("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def dump(tmp_path):
    def dump(body, form, *options):
        source, result = tmp_path / "model.py", tmp_path / f"graph.{form}"
        body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
        source.write_text(PRELUDE + body, encoding="utf-8")
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["dump", f"{source}:build", "--format", form, "-o", str(result), *options])
        return result

    return dump


@pytest.fixture
def show(browser, dump):
    """Opens a model's page. The test fails if the page errs, or asks for anything but itself."""
    page = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True)
    page.set_default_timeout(60_000)
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in "console", "dialog", "pageerror":
        page.on(event, lambda complaint: complaints.append(complaint))

    def show(body, *options):
        page.goto(dump(body, "html", *options).as_uri())
        page.locator("#details > *:not(noscript)").first.wait_for()
        return page

    yield show
    assert (requests, complaints) == ([page.url], [])
    page.close()


def node(page, label):
    return page.locator(".node:not(.link)").filter(has=page.get_by_text(label, exact=True))


def step(page, name):
    page.locator("#steps").get_by_text(name, exact=True).click()


def contains(outer, inner):
    a, b = outer.bounding_box(), inner.bounding_box()
    sides = ("x", "width"), ("y", "height")
    return all(a[at] <= b[at] and b[at] + b[size] <= a[at] + a[size] for at, size in sides)


def test_a_click_shows_the_type_the_line_and_the_code(show):
    page = show(MODEL)
    kernel = page.locator(".group", has_text="contract").locator("rect")
    assert contains(kernel, node(page, "contract"))
    assert contains(kernel, node(page, "tanh"))
    assert not contains(kernel, node(page, "x"))
    expect(node(page, "w")).to_have_count(2)
    node(page, "tanh").click()
    for text in "f32[n, 4]", "model.py:6, in build", "hidden = gx.tanh((x * 1) @ w)", "define ":
        expect(page.locator("#details")).to_contain_text(text)

    page.locator("#kernels").get_by_text(": mul").click()
    expect(page.locator(".group.selected")).to_contain_text(": mul")
    expect(page.locator("#details")).to_contain_text("model.py:7")


def test_steps_through_the_passes_and_follows_the_selection(show):
    page = show(MODEL)
    node(page, "tanh").click()
    step(page, "source")
    expect(page.locator(".node.selected")).to_contain_text("tanh")
    expect(node(page, "softmax")).to_have_count(1)
    expect(node(page, "mul _, 1")).to_have_count(1)
    expect(page.locator(".group")).to_have_count(0)

    page.keyboard.press("Escape")
    for _ in "recover", "inline":
        page.keyboard.press("]")
    expect(node(page, "softmax")).to_have_count(0)
    expect(page.locator("#details")).to_contain_text("-1 softmax")
    step(page, "fuse")
    expect(node(page, "mul _, 1")).to_have_count(0)
    expect(page.locator(".group").first).to_contain_text("fused")


def test_pans_and_zooms(show):
    page = show(MODEL, "--stage", "graph")
    target = node(page, "tanh")
    start = target.bounding_box()
    target.hover()
    page.mouse.down()
    page.mouse.move(start["x"] + start["width"] / 2 + 100, start["y"], steps=4)
    page.mouse.up()
    assert target.bounding_box()["x"] == pytest.approx(start["x"] + 100, abs=1)
    expect(page.locator(".selected")).to_have_count(0)

    page.mouse.wheel(0, -300)
    expect(page.locator("#scene")).not_to_have_attribute("transform", re.compile(r"scale\(1\)"))
    assert target.bounding_box()["width"] > 1.5 * start["width"]
    page.get_by_text("Fit", exact=True).click()
    assert target.bounding_box() == pytest.approx(start, abs=1)


def test_a_large_graph_is_drawn_in_parts_that_search_and_links_reach(show):
    page = show(LARGE)
    step(page, "source")
    count = re.search(r"([\d,]+) nodes", page.locator("#details").inner_text())[1]
    assert int(count.replace(",", "")) >= 5000
    assert 100 < page.locator(".node").count() < 600

    step(page, "kernels")
    assert page.evaluate(MISPLACED) == []
    page.get_by_label("Search").fill("variable w279")
    expect(page.locator("#results")).to_contain_text("1 node found")
    page.keyboard.press("Enter")
    expect(page.locator(".node.selected.match")).to_contain_text("w279")
    assert contains(page.locator("#canvas"), page.locator(".node.selected"))

    page.get_by_text("Fit", exact=True).click()
    link = page.locator(".node.link").first
    part = re.search(r"part (\d+)", link.locator("text").last.text_content())[1]
    link.click()
    expect(page.locator("#part option:checked")).to_contain_text(f"part {part} of")
    assert contains(page.locator("#canvas"), page.locator(".node.selected:not(.link)"))


def test_names_stay_text_in_the_page(show):
    page = show(f"return [-g.input(name, (name,)) for name in {HOSTILE!r}]", "--backend", "numpy")
    for name in HOSTILE:
        page.get_by_label("Search").fill(name)
        page.keyboard.press("Enter")
        expect(page.locator("#details h1")).to_have_text(name)
        expect(page.locator(".node.selected text").first).to_have_text(name)
    expect(page.locator("img")).to_have_count(0)


def test_names_stay_text_in_graphviz(dump):
    body = f"return [-g.input(name, (2,)) for name in {HOSTILE!r}]"
    command = installed("dot"), "-Tsvg", dump(body, "dot", "--stage", "optimized")
    drawn = subprocess.run(command, capture_output=True, check=True)
    nodes = ElementTree.fromstring(drawn.stdout).findall(".//*[@class='node']")
    labels = {each.find("{*}text").text for each in nodes}
    lines = dump(body, "text", "--stage", "optimized").read_text().splitlines()
    assert labels == {line.removesuffix(" : f32[2]") for line in lines if " = " in line}
    assert (len(nodes), drawn.stderr) == (2 * len(HOSTILE), b"")
