from tests.test_docs import ROOT, run_page


def test_the_python_that_needs_pytorch_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page(ROOT / "README.md", with_torch=True)["fast"]
    assert run_page(ROOT / "docs/pytorch.md", with_torch=True)["loaded"].outputs
