"""Each notebook runs from a clean kernel on the shared run, and its results are checked."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.pipeline_runs import REPOSITORY_ROOT

# Run as a last cell, with the notebook's own names.
ASSERTION_CELLS = {
    "1-explore-a-cohort": """
assert len(cases) == len(pd.read_parquet(latest / "cases.parquet"))
assert by_category["deaths"].sum() == cases["outcome"].sum()
""",
    "2-compare-models": """
rows = pd.read_parquet(latest / "predictions.parquet").query("model == @manifest.model")
rows = rows[~rows["asa_imputed"]]
alerts = 1000 * (rows["risk"] >= chosen.threshold).mean()
assert abs(at_each_rule.loc[chosen.rule, "alerts_per_1000"] - alerts) < 1e-6
""",
    "3-explain-a-case": """
import numpy as np
assert abs(trajectory["score_if_ended_now"].iloc[-1] - risk) < 1e-5
assert abs(risk - held_out.set_index("case_id")["risk"][case_id]) < 1e-5
assert abs(attributions["attribution"].sum() - np.log(risk / (1 - risk))) < 0.02
""",
}


def read_notebook(name):
    return nbformat.read(REPOSITORY_ROOT / "notebooks" / f"{name}.ipynb", as_version=4)


def test_every_notebook_is_checked_and_stored_without_outputs():
    assert {
        path.stem for path in (REPOSITORY_ROOT / "notebooks").glob("*.ipynb")
    } == ASSERTION_CELLS.keys()
    for name in ASSERTION_CELLS:
        assert not any(
            c.get("outputs") or c.get("execution_count") for c in read_notebook(name).cells
        )


@pytest.mark.parametrize("name", ASSERTION_CELLS)
def test_notebook_runs_in_clean_kernel(name, demo_run, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # importing Streamlit sets it
    notebook = read_notebook(name)
    [settings] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    settings.source += f"\nOUTPUT_DIR = {str(demo_run.output_dir)!r}"
    settings.source += "\nBUNDLE = 'bundles/inspire/additive'"  # one that reads the series
    notebook.cells.append(nbformat.v4.new_code_cell(ASSERTION_CELLS[name]))
    NotebookClient(
        notebook, resources={"metadata": {"path": REPOSITORY_ROOT / "notebooks"}}
    ).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert any("SIMULATED" in output.get("text", "") for output in outputs)
