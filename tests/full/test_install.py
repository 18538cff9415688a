"""The package as users get it: from a wheel or a git URL, in a new environment elsewhere."""

import os
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.test_docs import ROOT, blocks

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())

OWN_MODULES = "import backends, compilers\nassert backends.OWN and compilers.OWN\n"

AFTER_THE_README = """
import sys

assert gx.__file__.startswith(sys.prefix)
assert (predict(images) == labels).mean() > 0.99
gx.save_checkpoint("run.safetensors", model, opt)
gx.load_checkpoint("run.safetensors", model, opt)
g.save("model.gxb", logits)
assert g.to_networkx().has_node(loss.id)
"""

MODEL = """
import graphcore as gx

def build():
    g = gx.Graph()
    x = g.input("x", ("n", 3), "bfloat16")
    return gx.einsum("ij,kj,kl->il", x, x, gx.exp(x))
"""

ONNX_MODEL = """
import graphcore as gx, onnx, onnx.parser

text = '<ir_version: 8, opset_import: ["": 17]> m (float[n] x) => (float[n] y) { y = Relu(x) }'
onnx.save(onnx.parser.parse_model(text), "relu.onnx")
assert gx.load("relu.onnx").compile()([-1, 2])["y"].tolist() == [0, 2]
"""


def run(*command, **variables):
    """Its output. Nothing that could lead it back to this checkout is passed on."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "GIT_"))}
    done = subprocess.run(command, env=kept | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    """An empty virtual environment, which our own pip fills."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder = folder

    def pip(self, *arguments):
        run(sys.executable, "-m", "pip", "--python", self.folder, *arguments)

    def install(self, *requirements):
        self.pip("install", "--no-compile", *requirements)

    def run(self, program, *arguments):
        return run(self.folder / "bin" / program, *arguments, PYTHONWARNINGS="error")


def lowest(requirements):
    pins = []
    for requirement in map(Requirement, requirements):
        [bound] = [each.version for each in requirement.specifier if each.operator == ">="]
        pins.append(f"{requirement.name}=={bound}")
    return pins


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A repository with the working tree as its one commit. The test runs in a folder beside it."""
    folder = tmp_path / "repository"
    run("git", "init", folder)
    git = "git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"
    run(*git, "--work-tree", ROOT, "add", "--all")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "The working tree")
    run(*git, "reset", "--hard")
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("GRAPHCORE_CACHE_DIR", str(tmp_path / "cache"))
    return folder


def check_files(environment, repository):
    """Every file of the source is installed once, inside the package, and nothing else is."""
    expected = {
        Path("graphcore", name.removeprefix("graphcore/"))
        for name in run("git", "-C", repository, "ls-files").splitlines()
        if name.startswith(("graphcore/", "backends/", "compilers/"))
        and not (repository / name).is_symlink()
    }
    [record] = environment.folder.glob("lib/*/site-packages/graphcore_compiler-*/RECORD")
    names = [line.partition(",")[0] for line in record.read_text().splitlines()]
    installed = [Path(name) for name in names if not name.startswith((record.parent.name, "../"))]
    assert sorted(installed) == sorted(expected)
    assert Path("graphcore/py.typed") in installed


def check_use(environment):
    """Beside a user's own `backends.py` and `compilers.py`, and touching every dependency."""
    readme = next(code for _, code in blocks(ROOT / "README.md", "python") if "gx.Graph" in code)
    for name in "backends.py", "compilers.py":
        Path(name).write_text("OWN = True\n")
    Path("train.py").write_text(OWN_MODULES + readme + AFTER_THE_README)
    Path("model.py").write_text(OWN_MODULES + MODEL)
    environment.run("python", "train.py")
    assert "optimize" in environment.run("graphc", "--help")
    assert "exp" in environment.run("graphc", "profile", "model.py:build", "--dim", "n=4")
    assert "dagre" in environment.run("graphc", "dump", "model.gxb", "--format", "html")
    loaded = environment.run("python", "-c", "import graphcore, sys; print(*sys.modules)").split()
    assert not {"graphcore.backends", "llvmlite", "numba"}.intersection(loaded)


def test_the_git_url_with_the_newest_dependencies(repository, tmp_path):
    environment = Environment(tmp_path / "environment")
    environment.install(f"git+{repository.as_uri()}")
    check_files(environment, repository)
    shutil.rmtree(repository)
    check_use(environment)


def test_a_wheel_with_the_lowest_dependencies(repository, tmp_path):
    """It is built from the source archive, as a release is."""
    builder, built = Environment(tmp_path / "builder"), tmp_path / "built"
    builder.install(*lowest(PYPROJECT["build-system"]["requires"]))
    script = "import os, sys; os.chdir(sys.argv[1]); import setuptools.build_meta as backend; "
    builder.run("python", "-c", script + "backend.build_sdist(sys.argv[2])", repository, built)
    builder.pip("wheel", "--no-deps", "--no-build-isolation", "-w", built, *built.glob("*.tar.gz"))

    environment, project = Environment(tmp_path / "environment"), PYPROJECT["project"]
    pins = lowest(project["dependencies"])
    environment.install(*built.glob("*.whl"), *pins)
    check_files(environment, repository)
    shutil.rmtree(repository)
    check_use(environment)
    environment.install(*pins, *lowest(project["optional-dependencies"]["onnx"]))
    environment.run("python", "-c", ONNX_MODEL)
