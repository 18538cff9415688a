"""What a notebook is given for a tensor, a graph and a profile."""

import base64
import gzip
import json
import re
from html.parser import HTMLParser

import graphcore as gx
from graphcore.backend import KernelInfo
from graphcore.drawing import notebook
from graphcore.program.profiling import KernelTime, Profile

HOSTILE = '</pre><img src=x onerror="alert(1)">&amp;'


class Shown(HTMLParser):
    def __init__(self, value):
        super().__init__()
        self.tags, self.texts, self.nodes = set(), [], []
        self.feed(value._repr_html_())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "iframe":
            assert dict(attrs)["sandbox"] == "allow-scripts"
            packed = re.search(r'octet-stream">(.*?)<', dict(attrs)["srcdoc"])[1]
            [graph] = json.loads(gzip.decompress(base64.b64decode(packed)))["graphs"]
            self.nodes = [node["op"] for node in graph["nodes"]]

    def handle_data(self, data):
        self.texts.append(data)


def test_a_tensor_shows_its_value_or_what_it_is_computed_from():
    g = gx.Graph()
    w = g.parameter(HOSTILE, [1.5, 2])
    shown = Shown(w)
    assert (shown.texts, shown.tags) == ([repr(w), "[1.5 2. ]"], {"pre"})
    assert Shown(gx.tanh(w).sum()).nodes == ["variable", "tanh", "sum"]


def test_a_graph_lists_its_variables_and_draws_what_is_in_use():
    g = gx.Graph()
    assert Shown(g).tags == {"pre"}
    x = g.input("x", HOSTILE)
    total, _ = gx.scan(lambda c, row: (c + row, None), g.state(HOSTILE, 0.0), x[x > 0])
    shown = Shown(g)
    assert shown.texts[7:] == [HOSTILE, "state", "f32[]"]
    assert "img" not in shown.tags
    assert {"scan", "add"} <= set(shown.nodes)
    assert Shown(total).nodes


def test_a_large_graph_is_not_drawn(monkeypatch):
    monkeypatch.setattr(notebook, "MAX_DRAWN_NODES", 1)
    assert "2 nodes are too many" in Shown(-gx.Graph().input("x", ())).texts[1]


def test_a_profile_has_a_bar_for_each_kernel_slowest_first():
    g = gx.Graph()
    [kernel] = g.compile(-g.input("x", 4)).kernels
    assert isinstance(kernel, KernelInfo)
    named = type("Kernel", (), {"place": HOSTILE, "ops": (), "sources": ()})
    profile = Profile([KernelTime(kernel, 1e-6, 0, 0), KernelTime(named, 3e-6, 0, 0)])
    shown = Shown(profile)
    assert shown.texts[7:13] == ["1", "3.0", "75.0%", "-", "-", HOSTILE]
    assert re.findall(r"([\d.]+)%, t", profile._repr_html_()) == ["0.0", "75.0", "25.0", "0.0"]
