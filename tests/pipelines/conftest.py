import pytest
from kedro.pipeline import Node

from tests.flat_site import generate_flat_site


@pytest.fixture
def run(tmp_path):
    return generate_flat_site().write_files(tmp_path)


@pytest.fixture
def computed_outputs(monkeypatch):
    """The output names of the nodes that have run in this process."""
    names, run_node = [], Node.run

    def record_and_run(node, inputs=None):
        names.extend(node.outputs)
        return run_node(node, inputs)

    monkeypatch.setattr(Node, "run", record_and_run)
    return names
