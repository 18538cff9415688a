import runpy
import tomllib
from pathlib import Path

import pytest

import graphcore as gx
from examples import custom_pass, scalar_op
from graphcore.runtime import plugins

PLUGIN = Path(custom_pass.__file__).with_name("backend_plugin")


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Puts on the path the entry points that installing the example would."""
    project = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]
    metadata = tmp_path / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Name: {project['name']}\n")
    with (metadata / "entry_points.txt").open("w") as file:
        for group, points in project["entry-points"].items():
            print(f"[{group}]", *map(" = ".join, points.items()), sep="\n", file=file)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(PLUGIN)
    yield
    plugins.installed.cache_clear()


def test_the_scalar_op_fits_its_model(backend, capsys):
    scalar_op.main(backend)
    assert capsys.readouterr().out.endswith("the fit gives 2.500\n")


def test_the_rule_keeps_the_small_digits(backend, capsys):
    custom_pass.main(backend)
    assert capsys.readouterr().out.splitlines() == [
        "ops: 1 add, 1 log",
        "log(1 + 1e-10) = 0",
        "ops: 1 log1p",
        "log(1 + 1e-10) = 1e-10",
    ]


@pytest.mark.usefixtures("plugin")
def test_the_plug_in_backend_is_found_by_name_and_trains(capsys):
    runpy.run_path(PLUGIN / "fit_line.py", run_name="__main__")
    assert capsys.readouterr().out == "w = [ 3. -2.]\n"


@pytest.mark.usefixtures("plugin")
def test_the_plug_in_backend_refuses_a_users_op_by_name():
    g = gx.Graph()
    y = scalar_op.lambert_w(g.input("x", 3))
    with pytest.raises(gx.BackendError, match="tiny: cannot run the op 'lambert_w'") as caught:
        g.compile(y, backend="tiny")
    assert caught.value.source == y.node.source
