import ast
import re
from pathlib import Path

import graphcore.nn
from tests.api.surface import SNAPSHOT, surface

ROOT = Path(__file__).parents[2]


def test_the_public_api_is_as_released():
    """A line may be added, with `python -m tests.api.surface`. Changing one breaks users."""
    assert surface().splitlines() == SNAPSHOT.read_text("utf-8").splitlines()


def test_the_users_docs_show_every_name_and_flag():
    """Document a new name, or else keep it out of `__all__`, or out of `surface.ONLY`."""
    pages = {ROOT / "README.md", *ROOT.glob("docs/*.md")} - {ROOT / "docs/architecture.md"}
    texts = (page.read_text("utf-8") for page in pages)
    code = " ".join(span for text in texts for span in re.findall(r"(?s)```.*?```|`.+?`", text))
    shown = {*re.findall(r"\w+", code), *re.findall(r"(?<!\w)--?\w[\w-]*", code)}

    api, commands = SNAPSHOT.read_text("utf-8").split("# graphc\n")
    # Special methods stand for Python's operators, which the docs do not list by name.
    names = re.findall(r"(?m)^ *(?:class |error )?(?!__)(\w+)", api)
    names += re.findall(r"(?m)^\w+|(?<= )--?\w[\w-]*", commands)
    assert {"Graph", "compile", "check_index", "dump", "--passes"} < set(names)
    assert [name for name in names if name not in shown] == []


def test_a_graph_has_no_private_member_for_other_code_to_reach_into():
    """What the library needs of a graph is a public member of one of the parts of `Graph.core`."""
    underscored = [name for name in dir(graphcore.Graph()) if re.match("_[^_]", name)]
    assert underscored == ["_repr_html_"]  # IPython's protocol, which is public.


def test_nothing_reaches_into_the_parts_of_a_graph():
    g = graphcore.Graph()
    parts = [g.core, *vars(g.core).values(), g.zeros(())]
    ours = (part for part in parts if type(part).__module__.startswith("graphcore."))
    private = {name for part in ours for name in dir(part) if re.match("_[^_]", name)}
    assert "_by_name" in private
    reaches = [
        f"{path}:{node.lineno}"
        for folder in ("graphcore", "compilers", "backends", "examples", "benchmarks")
        for path in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute)
        and node.attr in private
        and ast.unparse(node.value) != "self"
    ]
    assert reaches == []


def test_nn_is_loaded_on_first_use(monkeypatch):
    loaded = graphcore.nn
    monkeypatch.delattr(graphcore, "nn")
    assert graphcore.nn is loaded
    assert {"nn", *graphcore.__all__} <= set(dir(graphcore))
