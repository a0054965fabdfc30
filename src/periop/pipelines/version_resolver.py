"""Finds the saved version of a node's outputs from the content of its inputs."""

from secrets import token_hex

from kedro.io.core import is_parameter
from kedro.pipeline import Node, Pipeline

from periop.core.checksums import compute_digest
from periop.core.errors import PeriopError
from periop.pipelines.cache_index import IndexEntry
from periop.pipelines.catalog import IndexedCatalog
from periop.pipelines.code_fingerprint import compute_code_fingerprint, compute_plugin_fingerprint
from periop.pipelines.input_datasets import InputDataset
from periop.pipelines.stages import get_stage

_STAGES_WITH_PLUGINS = ("split", "train_baselines", "evaluate", "interpret")


class VersionResolver:
    """Resolves the outputs of periop's nodes, upstream first, into `catalog.entries`.

    A fingerprint covers the content of a node's inputs and not their history. So a change that
    leaves a dataset identical, as a new label leaves the features, stops there.

    Args:
        catalog: The catalog whose entries are filled in.
        graph: The nodes that may have produced them.
    """

    def __init__(self, catalog: IndexedCatalog, graph: Pipeline) -> None:
        self.catalog, self.graph = catalog, graph
        self.producers = {name: n for n in graph.nodes if get_stage(n) for name in n.outputs}
        self._input_digests: dict[str, str] = {}
        self._plugin_fingerprint = compute_plugin_fingerprint()

    def resolve_dataset(self, name: str) -> IndexEntry | None:
        """Return the entry of the dataset `name`, or None if no node of the graph produces it.

        Raises:
            PeriopError: If its node, or one upstream, has not run on the current inputs.
        """
        node = self.producers.get(name)
        if node and name not in self.catalog.entries and not self.reuse_outputs(node):
            raise PeriopError(
                f"The stage '{get_stage(node)}' has not been run with these files and parameters, "
                f"or its output '{name}' is damaged or is not a local file. Run it first, or run "
                "--pipeline full."
            )
        return self.catalog.entries.get(name)

    def reuse_outputs(self, node: Node) -> bool:
        """Select the newest intact outputs of `node` for its inputs. Return whether any exist."""
        for entry in self.catalog.index.find_entries(fingerprint=self.compute_fingerprint(node)):
            if all(self.catalog.is_intact(entry, name) for name in node.outputs):
                self.catalog.entries |= dict.fromkeys(node.outputs, entry)
                return True
        return False

    def compute_fingerprint(self, node: Node) -> str:
        """Hash the code of `node`, the content of its inputs and the formats of its outputs."""
        stage = str(get_stage(node))
        return compute_digest(
            [
                node.name,
                compute_code_fingerprint(stage),
                self._plugin_fingerprint if stage in _STAGES_WITH_PLUGINS else None,
                {name: self._get_digest(name) for name in node.inputs},
                {name: self.catalog.compute_config_digest(name) for name in node.outputs},
            ]
        )

    def _get_digest(self, name: str) -> str:
        if entry := self.resolve_dataset(name):
            return entry.outputs[name].digest
        if name not in self._input_digests:
            self._input_digests[name] = self._compute_input_digest(name)
        return self._input_digests[name]

    def _compute_input_digest(self, name: str) -> str:
        if name == "parameters":  # periop's nodes ignore the project's own keys, and `run_name`
            return compute_digest(self.catalog.settings.model_copy(update={"run_name": None}))
        if is_parameter(name):
            return compute_digest(self.catalog.load(name))
        dataset = self.catalog.get(name)
        # The content of a user's own dataset is unknown, so the nodes that read it always run.
        return dataset.compute_digest() if isinstance(dataset, InputDataset) else token_hex()
