"""Opens the pages of `graphc dump` in headless Chromium, and gives its DOT to Graphviz."""

import re
import subprocess
import textwrap
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest
from onnx import TensorProto, helper
from playwright.sync_api import expect, sync_playwright

import graphcore as gx
from benchmarks.workload import all_workloads
from graphcore.cli import main
from tests.processes import installed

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

LOOP = """
    x, w = g.input("x", ("t", 8)), g.parameter("w", np.ones(8, "float32"))
    last, _ = gx.scan(lambda h, row: (gx.tanh(h * gx.exp(w) + row), None), w, x)
    return {"state": last}
"""

TORCH = """
    import torch
    layers = torch.nn.Conv1d(2, 2, 3), torch.nn.Sequential(torch.nn.Tanh())
    return gx.from_torch(torch.nn.Sequential(*layers), torch.ones(1, 2, 5)).outputs
"""

ATTENTION = """
    x = g.input("x", (2, 5, 5))
    scores = x @ x.mT
    weights = gx.exp(scores - scores.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True)) @ x
"""

DIGITS = f"{Path(__file__).parents[2] / 'examples' / 'digits.py'}:training_step"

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
    const outlines = document.querySelectorAll("#scene g:not(.title) > rect");
    const areas = [...outlines].map(x => x.getBoundingClientRect());
    const meet = (a, b) =>
        a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    const holds = (a, b) =>
        a.left < b.left && b.right < a.right && a.top < b.top && b.bottom < a.bottom + 1;
    return areas.filter((b, at) => areas.slice(0, at).some(a => meet(a, b) && !holds(a, b)));
}"""
"""Finds the boxes that overlap another, or stick out of their frame."""

CROSSED = """() => {
    const boxes = [...document.querySelectorAll(".block, .node")];
    const areas = boxes.map(box => box.firstChild.getBoundingClientRect());
    const points = [...document.querySelectorAll(".edge")].flatMap(edge =>
        Array.from({ length: edge.getTotalLength() / 6 }, (_, at) =>
            edge.getPointAtLength(6 * at).matrixTransform(edge.getScreenCTM())));
    const holds = ({ left, top, right, bottom }) => ({ x, y }) =>
        left + 1 < x && x < right - 1 && top + 1 < y && y < bottom - 1;
    return boxes.filter((_, at) => points.some(holds(areas[at]))).map(box => box.textContent);
}"""
"""Finds the boxes that an edge passes behind."""

IS_WHOLE_AND_LEGIBLE = """() => {
    const canvas = document.querySelector("#canvas").getBoundingClientRect();
    return [...document.querySelectorAll("#scene text")].every(text => {
        const { left, top, right, bottom } = text.getBoundingClientRect();
        const isInside = left >= canvas.left && right <= canvas.right
            && top >= canvas.top && bottom <= canvas.bottom;
        return isInside && text.getScreenCTM().a >= 0.7;
    });
}"""

LAPTOP = {"width": 1366, "height": 680}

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


@pytest.fixture(scope="module")
def browser():
    path = installed("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


def dumped(source, result, *options):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["dump", str(source), "-o", str(result), *options])
    return result


@pytest.fixture
def dump(tmp_path):
    def dump(body, form, *options):
        source = tmp_path / "model.py"
        body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
        source.write_text(PRELUDE + body, encoding="utf-8")
        return dumped(f"{source}:build", tmp_path / f"graph.{form}", "--format", form, *options)

    return dump


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    result = tmp_path_factory.mktemp("digits") / "graph.html"
    return dumped(DIGITS, result, "--profile", "--dim", "batch=256")


@pytest.fixture(scope="module")
def ocr(tmp_path_factory):
    result = tmp_path_factory.mktemp("ocr") / "graph.html"
    return dumped(all_workloads()["ppocr-rec"].file(), result, "--stage", "optimized")


@pytest.fixture(scope="module")
def tab(browser):
    tab = browser.new_page(viewport=LAPTOP, offline=True)
    tab.set_default_timeout(60_000)
    return tab


@pytest.fixture
def show(tab, dump):
    """Opens a page, or a model's. The test fails if it errs, or asks for anything but itself."""
    requests, complaints, files = set(), [], set()
    listeners = dict.fromkeys(["console", "dialog", "pageerror"], lambda x: complaints.append(x))
    listeners["request"] = lambda request: requests.add(request.url.partition("#")[0])
    for event, listener in listeners.items():
        tab.on(event, listener)

    def show(model, *options, place="", frame=None):
        url = (model if isinstance(model, Path) else dump(model, "html", *options)).as_uri()
        files.add(url)
        tab.goto("about:blank")
        tab.goto(url + place)
        page = tab.frame_locator(frame) if frame else tab
        page.locator("#details > *:not(noscript)").first.wait_for()
        return page

    yield show
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert (requests, complaints) == (files, [])


def node(page, label):
    return page.locator(".node").filter(has=page.get_by_text(label, exact=True))


def step(page, name):
    page.locator("#steps").get_by_text(name, exact=True).click()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def find(page, query):
    """Selects the first match, and leaves the search box."""
    page.get_by_label("Search").fill(query)
    press(page, "Enter", "Escape")


def outline(locator):
    return locator.locator("> rect").bounding_box()


def top_middle(locator):
    box = outline(locator)
    return box["x"] + box["width"] / 2, box["y"]


def contains(outer, inner):
    a, b = outer.bounding_box(), inner.bounding_box()
    sides = ("x", "width"), ("y", "height")
    return all(a[at] <= b[at] and b[at] + b[size] <= a[at] + a[size] for at, size in sides)


def test_a_click_shows_the_type_the_line_and_the_code(show):
    page = show(MODEL)
    kernel = page.locator(".frame", has_text="contract")
    assert contains(kernel, node(page, "contract"))
    assert contains(kernel, node(page, "tanh"))
    assert not contains(kernel, node(page, "x"))
    expect(node(page, "w")).to_have_count(2)
    node(page, "tanh").click()
    for text in "f32[n, 4]", "model.py:6, in build", "hidden = gx.tanh((x * 1) @ w)", "define ":
        expect(page.locator("#details")).to_contain_text(text)

    page.locator("#kernels").get_by_text(": mul").click()
    expect(page.locator(".frame.selected")).to_contain_text(": mul")
    expect(page.locator("#details")).to_contain_text("model.py:7")


def test_a_node_keeps_its_identity_and_its_place_through_the_passes(show, digits):
    page = show(digits)
    step(page, "recover")
    find(page, "relu")
    selected = page.locator(".node.selected")
    place = top_middle(selected)
    for _ in range(page.locator("#steps .row").count() - 2):
        press(page, "]")
        assert selected.locator("> text").all_text_contents()[:2] == [
            "maximum _, 0",
            "f32[batch, 128]",
        ]
        assert top_middle(selected) == pytest.approx(place, abs=2)
    expect(page.locator("#details")).to_contain_text("rewritten from %3 relu")
    page.locator("#details .event", has_text="inline").click()
    press(page, "[")
    expect(selected).to_contain_text("relu")


def test_each_step_says_what_it_is_for_and_marks_what_it_changed(show, digits):
    page = show(digits)
    find(page, "relu")
    step(page, "fuse")
    expect(page.locator("header")).to_contain_text("Groups nodes into kernels")
    expect(page.locator("header")).to_contain_text(re.compile(r"\d\d+ → 1\d kernels"))
    step(page, "row_updates")
    expect(page.locator("header")).to_contain_text("changed nothing")

    page = show(MODEL, "--backend", "numpy")
    step(page, "inline")
    expect(page.locator("header")).to_contain_text("+1 div, +1 exp")
    expect(page.locator(".node.added", has_text="exp")).to_have_count(1)
    expect(page.locator(".node.rewritten")).to_have_count(1)
    node(page, "mul _, 1").click()
    step(page, "simplify")
    expect(page.locator(".node.merged")).to_contain_text(["mul _, 1"])
    expect(page.locator("#details h1")).to_have_text("x")
    expect(page.locator("#details")).to_contain_text("merged into %x, by the rule")

    page = show("return g.input('x', 2) + gx.exp(g.constant([1.0, 2.0]))", "--backend", "numpy")
    step(page, "source")
    page.locator(".node.constant").click()
    step(page, "dead_code")
    expect(page.locator(".node.removed.selected")).to_have_count(1)
    press(page, "]")
    expect(page.locator("#details")).to_contain_text("dead_code removed it")


def test_a_large_model_opens_as_an_overview_with_its_own_names(show, ocr):
    model = all_workloads()["ppocr-rec"].file()
    page = show(ocr)
    assert page.evaluate(IS_WHOLE_AND_LEGIBLE)
    runs = page.locator(".block").evaluate_all(
        "all => all.map(x => [x.getBoundingClientRect().top, x.textContent])"
    )
    firsts = [int(re.search(r"groups (\d+) to", text)[1]) for _, text in sorted(runs)]
    assert len(firsts) > 4
    assert firsts == sorted(firsts)
    assert outline(node(page, "x"))["y"] < min(runs)[0]
    expect(page.locator("#details details", has_text="Assumes").locator("pre")).to_have_count(4)
    expect(page.locator("#details")).to_contain_text("x_2 = 80")

    step(page, "source")
    page.locator(".block", has_text="p2o.Conv.0 to").click()
    page.locator(".block", has_text="p2o.Conv.0").click()
    node(page, "convolve").click()
    expect(page.locator("#details")).to_contain_text("p2o.Conv.0 (Conv)")
    expect(page.locator("#details")).to_contain_text("rec_infer.onnx, node 235")
    node(page, "x").dispatch_event("click")
    expect(page.locator("#details dd").last).to_have_text(Path(model).name)

    step(page, "fuse")
    for query, matched in [
        ("p2o.softmax.2", "model's name: p2o.Softmax.2"),
        ("softmax_11.tmp_0", "output: softmax_11.tmp_0"),
        ("convolution", "kind: convolution"),
    ]:
        find(page, query)
        expect(page.locator(".hit").first).to_contain_text(matched)
        assert page.locator(".hit mark").first.inner_text().lower() == query
        assert contains(page.locator("#canvas"), page.locator(".selected.match text").first)
    assert page.evaluate(MISPLACED) == []
    press(page, "0")
    assert page.evaluate(IS_WHOLE_AND_LEGIBLE)


def test_a_piece_of_a_pattern_is_followed_into_its_composite(show, ocr):
    page = show(ATTENTION, "--stage", "optimized")
    step(page, "source")
    node(page, "exp").click()
    step(page, "recover")
    expect(node(page, "exp")).to_have_class(re.compile("absorbed"))
    step(page, "fuse")
    expect(page.locator("#details h1")).to_contain_text("attention")
    expect(page.locator("#details")).to_contain_text("absorbed into")

    page = show(ocr)
    find(page, "p2o.Softmax.0")
    expect(page.locator(".hit").first).to_contain_text("stands for: p2o.Softmax.0")
    expect(page.locator("#details h1")).to_contain_text("attention")


def test_search_finds_blocks_and_the_names_that_the_passes_have_dropped(show, ocr):
    page = show(ocr)
    find(page, "softmax_9.tmp_0")
    expect(page.locator(".hit").first).to_contain_text("stands for: softmax_9.tmp_0")
    expect(page.locator("#details h1")).to_contain_text("attention")
    find(page, "fused groups 0 to")
    expect(page.locator(".block.selected")).to_contain_text("fused groups 0 to")

    page.get_by_label("Search").fill("conv2d_166.b_0")
    expect(page.locator("#results")).to_contain_text("1 node found in source, and none in this")
    page.locator(".hit").click()
    expect(page.locator("#name")).to_have_text("source")
    expect(page.locator(".node.selected")).to_contain_text("conv2d_166.b_0")
    page.go_back()
    expect(page.locator("#name")).to_have_text("fuse")


def test_what_a_pass_changed_can_be_read_whole(show, ocr):
    page = show(ocr)
    for _ in range(page.locator("#steps .row").count()):
        assert page.locator("#heading p").last.evaluate("x => x.scrollWidth <= x.clientWidth")
        press(page, "[")


def test_shared_numbers_do_not_look_like_skip_connections(show, ocr):
    page = show(ocr)
    step(page, "simplify")
    before = page.locator(".edge.head").count()
    step(page, "dead_constraints")
    expect(page.locator(".edge.head")).to_have_count(before)


def test_a_kernel_that_starts_a_carry_points_at_it(show):
    page = show("""
        x, zero = g.input("x", ("t", 8)), g.zeros(8)
        return gx.scan(lambda h, row: ((h[1] + row, gx.tanh(h[0])), None), (zero, zero), x)[0]
    """)
    for at in range(2):
        find(page, f"kernel {at}")
        expect(page.locator("#details")).to_contain_text(f"carry{at} of")
        assert not contains(page.locator(".frame.region"), page.locator(".block.selected"))
        x, y = page.locator(".edge.head.selected").evaluate("""edge => {
            const end = edge.getPointAtLength(edge.getTotalLength());
            const { x, y } = end.matrixTransform(edge.getScreenCTM());
            return [x, y];
        }""")
        carry = outline(node(page, f"carry{at}"))
        assert carry["x"] < x < carry["x"] + carry["width"]
        assert y == pytest.approx(carry["y"], abs=2)


def test_a_fused_group_has_the_ops_that_are_inlined_in_it(show):
    page = show("return gx.exp(-g.input('x', 8)).sum()", "--stage", "optimized")
    expect(page.locator("#details")).to_contain_text("neg, exp, sum")
    node(page, "neg").click()
    expect(page.locator("#details")).to_contain_text("Computed in")
    page.locator("#details .row", has_text="fused group 0").click()
    expect(page.locator("#details")).to_contain_text("Nodes (3)")


def test_the_counts_in_the_legend_add_up(show, ocr):
    def gain(noun):
        found = re.search(rf"(\d+) → (\d+) {noun}", page.locator("#changes").inner_text())
        return int(found[2]) - int(found[1]) if found else 0

    for model in ocr, LOOP:
        page = show(model)
        for name in "recover", "inline", "loops", "simplify", "cse", "dead_code":
            step(page, name)
            marks = page.locator("#legend > :not(.rewritten, .absorbed)").all_inner_texts()
            counts = [int(x[1:].split()[0].replace(",", "")) * (2 * ("+" in x) - 1) for x in marks]
            assert sum(counts) == gain("nodes")
    step(page, "source")
    expect(page.locator("#changes")).to_contain_text(re.compile(r"^1\d nodes"))


def test_the_kernels_step_says_why_there_are_more_kernels_than_groups(show):
    page = show("""
        x, w = g.input("x", ("t", 32, 64)), g.input("w", (64, 64))
        return gx.scan(lambda h, row: (gx.tanh(h @ w + row), None), x[0], x)[0]
    """)
    text = page.locator("#changes").inner_text()
    groups, kernels = map(int, re.search(r"(\d+) → (\d+) kernels", text).groups())
    assert groups + sum(map(int, re.findall(r"[+-]\d+", text))) == kernels
    assert "+1 to pack an operand" in text
    page.locator("#kernels").get_by_text(": pack").click()
    expect(page.locator("#details")).to_contain_text("an operand of the matmul")
    expect(page.locator("#details")).not_to_contain_text("holds")


def test_no_edge_passes_behind_a_box(show, digits):
    page = show(digits)
    assert page.evaluate(CROSSED) == []
    page.locator(".kernel", has_text="kernel 5").click()
    assert page.evaluate(CROSSED) == []
    step(page, "source")
    assert page.evaluate(CROSSED) == []


def test_a_hovered_step_does_not_look_like_the_current_one(show, digits):
    steps = show(digits).locator("#steps .row")
    steps.first.hover()
    colours = steps.evaluate_all("all => all.map(x => getComputedStyle(x).backgroundColor)")
    assert colours[0] != colours[-1]


def test_a_profile_colours_the_kernels_which_open_on_a_click(show, digits):
    page = show(digits)
    assert page.evaluate(IS_WHOLE_AND_LEGIBLE)
    kernels = page.locator(".block.kernel").evaluate_all("""all => all.map(x => [
        parseFloat(x.querySelector(".time").textContent.split(" ").at(-1)),
        parseFloat(getComputedStyle(x.firstChild).fill.split(" ").at(-1)),
    ])""")
    assert sum(share for share, _ in kernels) == pytest.approx(100, abs=1)
    assert max(kernels)[1] < min(kernels)[1] - 0.3  # The slowest has the least blue.

    kernel = page.locator(".kernel", has_text="kernel 1:")
    kernel.click()
    assert contains(kernel, node(page, "maximum _, 0"))
    expect(page.locator("#details")).to_contain_text("of a call")
    kernel.locator(".title text").click()
    expect(node(page, "maximum _, 0")).to_have_count(0)
    press(page, "Escape", "e")
    expect(page.locator(".block")).to_have_count(0)
    assert page.evaluate(MISPLACED) == []

    find(page, "kernel 1")
    expect(page.locator("#results")).to_contain_text("1 kernel found")
    find(page, "cross_entropy(logits")
    expect(page.locator(".hit").first).to_contain_text("source: loss = nn.cross_entropy(logits, y)")


def test_a_loop_shows_its_body_in_every_step(show):
    page = show(LOOP)
    body = page.locator(".frame.region", has_text="body of scan")
    for name, holds_exp in ("kernels", False), ("fuse", False), ("source", True):
        step(page, name)
        assert contains(body, node(page, "tanh"))
        assert contains(body, node(page, "exp")) == holds_exp
    expect(node(page, "tanh")).to_contain_text("next carry0")


def test_a_pytorch_node_has_its_own_name_and_layer(show):
    page = show(TORCH, "--stage", "graph")
    find(page, "1.0")
    expect(page.locator(".node.selected")).to_contain_text("tanh")
    for text in "tanh (aten.tanh.default)", "1.0 (Tanh)":
        expect(page.locator("#details")).to_contain_text(text)


def test_a_pytorch_block_has_its_type_and_an_output_says_so_once(show):
    page = show(
        """
        import torch
        inner = torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(20)))
        return gx.from_torch(torch.nn.Sequential(inner, torch.nn.ReLU()), torch.ones(2)).outputs
        """,
        *("--stage", "graph"),
    )
    expect(page.locator(".layer", has_text="0 (Sequential)")).to_have_count(1)
    lines = page.locator(".node.result > text").all_text_contents()
    assert " ".join(lines).count("output") == 1


def test_the_keys_scroll_all_of_the_loops_and_the_code(show, digits):
    page = show(digits)
    details = page.locator("#details")
    find(page, "kernel 12")
    press(page, "w", "[", "]")
    expect(details).to_be_focused()
    aim = page.locator("#scene").get_attribute("transform")
    for key, side in ("ArrowDown", "scrollTop"), ("ArrowRight", "scrollLeft"):
        press(page, key)
        expect(details).not_to_have_js_property(side, 0)
    press(page, "End")
    bottom = details.evaluate("x => x.scrollHeight - x.clientHeight")
    expect(details).to_have_js_property("scrollTop", bottom)
    code = page.get_by_label("Generated code").bounding_box()
    assert code["y"] < 0 < code["y"] + code["height"] <= LAPTOP["height"]
    assert page.locator("#scene").get_attribute("transform") == aim


def test_reload_and_back_keep_the_place_in_the_code(show, digits):
    page = show(digits)
    details = page.locator("#details")
    find(page, "kernel 1")
    press(page, "w")
    details.evaluate("x => x.scrollTo(0, 900)")
    page.wait_for_url(re.compile("scroll=0_900"))
    page.reload()
    expect(details).to_have_js_property("scrollTop", 900)
    expect(details).to_be_focused()
    press(page, "[")
    expect(details).to_have_js_property("scrollTop", 0)
    page.go_back()
    expect(details).to_have_js_property("scrollTop", 900)


def test_a_kernel_from_the_list_opens_on_enter_and_stays_in_view(show, digits):
    page = show(digits)
    for name in "kernel 12:", "kernel 5:":
        page.locator("#kernels").get_by_text(name).click()
        press(page, "w")
        assert contains(page.locator("#canvas"), page.locator(".selected text").first)
        press(page, "w")
    page.locator("#kernels").get_by_text("kernel 5:").click()
    press(page, "Enter")
    expect(page.locator(".frame.selected")).to_contain_text("kernel 5")


def test_the_panels_widen_scroll_and_collapse(show, digits):
    page = show(digits)
    details, canvas = page.locator("#details"), page.locator("#canvas")
    find(page, "kernel 1")
    expect(page.get_by_label("Search")).not_to_be_focused()
    loops = page.get_by_label("Loops")
    assert loops.bounding_box()["width"] > details.bounding_box()["width"]
    press(page, "PageDown")
    expect(details).not_to_have_js_property("scrollTop", 0)
    press(page, "w")
    expect(loops).to_be_in_viewport()
    assert loops.bounding_box()["width"] <= details.bounding_box()["width"]

    page.get_by_role("separator").hover()
    page.mouse.down()
    page.mouse.move(LAPTOP["width"] - 500, 300)
    page.mouse.up()
    assert details.bounding_box()["width"] == 500
    press(page, "s")
    page.get_by_role("button", name="Details", exact=True).click()
    assert canvas.bounding_box()["width"] == LAPTOP["width"]
    press(page, "/")
    expect(page.get_by_label("Search")).to_be_focused()


def test_reload_and_back_keep_the_place(show, digits):
    page = show(digits, place="#step=99&pick=0.nothing&at=1_2_0&panels=x")
    expect(page.locator("#name")).to_have_text("kernels")
    step(page, "inline")
    find(page, "relu")
    url = page.url
    press(page, "+", "ArrowDown")
    page.wait_for_url(lambda now: now != url)
    page.wait_for_timeout(200)  # For the second key's change of the address too.
    place = outline(page.locator(".node.selected"))

    def check():
        expect(page.locator("#name")).to_have_text("inline")
        expect(page.get_by_label("Search")).to_have_value("relu")
        assert outline(page.locator(".node.selected")) == pytest.approx(place, abs=1)

    page.reload()
    check()
    press(page, "]", "0")
    expect(page.locator(".node.selected")).to_have_count(0)
    page.go_back()
    page.go_back()
    check()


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

    aim = page.locator("#scene").get_attribute("transform")
    page.mouse.wheel(60, 0)
    expect(page.locator("#scene")).not_to_have_attribute("transform", aim)
    assert target.bounding_box()["x"] == pytest.approx(start["x"] + 40, abs=1)

    page.mouse.wheel(0, -300)
    expect(page.locator("#scene")).not_to_have_attribute("transform", re.compile(r"scale\(1\)"))
    assert target.bounding_box()["width"] > 1.5 * start["width"]
    page.get_by_text("Fit", exact=True).click()
    assert target.bounding_box() == pytest.approx(start, abs=1)


def test_a_notebooks_frame_works_with_no_address(show, tmp_path):
    file = tmp_path / "cell.html"
    file.write_text(gx.tanh(gx.Graph().input("x", 2))._repr_html_(), encoding="utf-8")
    frame = show(file, frame="iframe")
    frame.locator(".node", has_text="tanh").click()
    expect(frame.locator("#details h1")).to_have_text("tanh")


def test_names_stay_text_in_the_page(show):
    page = show(f"return [-g.input(name, (name,)) for name in {HOSTILE!r}]", "--backend", "numpy")
    for name in HOSTILE:
        page.get_by_label("Search").fill(name)
        page.keyboard.press("Enter")
        expect(page.locator("#details h1")).to_have_text(name)
        expect(page.locator(".node.selected text").first).to_have_text(name)
    expect(page.locator("img")).to_have_count(0)


def test_an_onnx_models_names_stay_text_in_the_page(show, tmp_path):
    names = [*HOSTILE, "constructor"]
    values = [f"{name} value" for name in names for _ in range(9)]
    values = ["x", *(f"{value} {at}" for at, value in enumerate(values))]
    nodes = [
        helper.make_node("Softmax", [x], [y], name=names[at // 9])
        for at, (x, y) in enumerate(pairwise(values))
    ]
    x, y = (helper.make_tensor_value_info(values[at], TensorProto.FLOAT, [2]) for at in (0, -1))
    model = tmp_path / "model.onnx"
    model.write_bytes(
        helper.make_model(helper.make_graph(nodes, "g", [x], [y])).SerializeToString()
    )
    page = show(dumped(model, tmp_path / "graph.html", "--stage", "graph"))
    for name in names:
        expect(page.locator(".block", has_text=name)).to_have_count(1)
        find(page, name)
        expect(page.locator(".hit mark").first).to_have_text(name)
        expect(page.locator("#details")).to_contain_text(f"{name} (Softmax)")
    expect(page.locator("img, body script:not(body > script)")).to_have_count(0)


def test_names_stay_text_in_graphviz(dump):
    body = f"return [-g.input(name, (2,)) for name in {HOSTILE!r}]"
    command = installed("dot"), "-Tsvg", dump(body, "dot", "--stage", "optimized")
    drawn = subprocess.run(command, capture_output=True, check=True)
    nodes = ElementTree.fromstring(drawn.stdout).findall(".//*[@class='node']")
    labels = {each.find("{*}text").text for each in nodes}
    lines = dump(body, "text", "--stage", "optimized").read_text().splitlines()
    assert labels == {line.removesuffix(" : f32[2]") for line in lines if " = " in line}
    assert (len(nodes), drawn.stderr) == (2 * len(HOSTILE), b"")
