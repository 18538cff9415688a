"""Runs notebooks in a real kernel."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[2] / "examples/notebook.ipynb"


def test_the_example_runs_and_so_do_its_cells_a_second_time(tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    again = [
        cells[1].source,
        cells[2].source,
        "print(*gx.state_dict(g))",
        "try: opt.step(gx.grad(loss, model.parameters()))\nexcept gx.UsageError as e: print(e)",
        "models = []",
        *["models.append(nn.Linear(g, 1, 1, bias=False))"] * 2,
        "print(*(param.name for param in g.parameters()[4:]))",
    ]
    notebook.cells += map(nbformat.v4.new_code_cell, again)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [out for cell in notebook.cells for out in cell.get("outputs", ())]
    outputs = [out for out in outputs if out.get("name") != "stderr"]  # The progress of compiling.
    tree, loss, graph, trained, bias, profile, _, _, names, complaint, ensemble = outputs
    assert "weight: f32[32, 1]" in tree.data["text/plain"]
    assert all("<iframe" in drawn.data["text/html"] for drawn in (loss, graph))
    assert float(trained.text.split(":")[1]) < 1e-3
    assert "linear.bias" in bias.data["text/html"]
    assert "GFLOP/s" in profile.data["text/html"]
    assert names.text.split() == [
        "linear.weight",
        "linear.bias",
        "linear.weight_1",
        "linear.bias_1",
    ]
    assert "this optimizer is left over from an earlier run" in complaint.text
    assert ensemble.text.split() == ["linear.weight_2", "linear.weight_3"]
