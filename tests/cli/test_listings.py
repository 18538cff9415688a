from importlib.metadata import EntryPoint

from graphcore.runtime import plugins


def rows(out):
    return dict(line.split(maxsplit=1) for line in out.splitlines()[1:])


def test_lists_every_pass_with_its_purpose(graphc):
    code, out, err = graphc("passes")
    assert (code, err) == (0, "")
    assert list(rows(out)) == list(plugins.installed("passes"))
    assert rows(out)["cse"].startswith("Merges nodes")


def test_lists_backends_with_their_passes(graphc):
    found = rows(graphc("backends").out)
    assert found["numpy"].startswith("usable; runs inline, ")
    assert found["numba"].startswith("the default; runs ")


def test_a_broken_plugin_is_listed_with_its_reason(graphc, monkeypatch):
    point = EntryPoint("[bold]gpu", "absent_driver:Backend", "graphcore.backends")
    monkeypatch.setitem(plugins.installed("backends"), point.name, point)
    code, out, _ = graphc("backends")
    assert code == 0
    assert rows(out)["[bold]gpu"].startswith("unusable: ")
    assert "No module named 'absent_driver'" in out
    assert rows(out)["numpy"].startswith("usable")
