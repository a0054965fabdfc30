"""Builds a stage's nodes, from one description, for any number of sites and outcomes."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from itertools import product
from typing import Any, Self

from kedro.pipeline import Node, Pipeline

from periop.pipelines.namespaces import SINGLE_OUTCOME, join_names, qualify_dataset

# The dots are namespaces. Kedro warns because nodes are grouped by stage first, then by site.
warnings.filterwarnings("ignore", message="One or more dataset names contain")


@dataclass(frozen=True)
class PerSite:
    """A node input that is a list, with the dataset `name` of each site in order."""

    name: str


@dataclass(frozen=True)
class OtherOutcomes:
    """A node input that is a list, with the dataset `name` of each outcome but the node's own.

    For a node of all sites, it has each site's dataset, outcome by outcome.
    """

    name: str


NodeInput = str | PerSite | OtherOutcomes


@dataclass(frozen=True)
class NodeFactory:
    """Collects the nodes of `stage`, which is their namespace and their tag.

    Attributes:
        stage: The name of the stage.
        sites: The dataset namespace of each site; `SINGLE_SITE` for none.
        outcomes: The dataset namespace of each outcome. Every node is added for each.
    """

    stage: str
    sites: tuple[str, ...]
    outcomes: tuple[str, ...] = SINGLE_OUTCOME
    _nodes: list[Node] = field(default_factory=list)
    _selected_outcomes: tuple[str, ...] | None = None

    def select_outcomes(self, *outcomes: str) -> Self:
        """Return a factory that adds nodes to this one, for the namespaces `outcomes` only."""
        return replace(self, _selected_outcomes=outcomes)

    def add_site_nodes(
        self, function: Callable, outputs: str | list[str], **inputs: NodeInput
    ) -> None:
        """Add a node for each site and outcome.

        Args:
            function: The node's function, whose name the node takes.
            outputs: The dataset names of its results.
            **inputs: The dataset name, or a list input, for each argument of `function`.
        """
        for site, outcome in product(self.sites, self._list_outcomes()):
            self._add_node(function, outputs, inputs, site, outcome)

    def add_shared_node(
        self, function: Callable, outputs: str | list[str], **inputs: NodeInput
    ) -> None:
        """Add a node that covers all sites, for each outcome.

        Args:
            function: The node's function, whose name the node takes.
            outputs: The dataset names of its results.
            **inputs: The dataset name, or a list input, for each argument of `function`.
        """
        for outcome in self._list_outcomes():
            self._add_node(function, outputs, inputs, "", outcome)

    def create_pipeline(self) -> Pipeline:
        """Return the nodes that were added."""
        return Pipeline(self._nodes)

    def _list_outcomes(self) -> tuple[str, ...]:
        return self.outcomes if self._selected_outcomes is None else self._selected_outcomes

    def _add_node(
        self,
        function: Callable,
        outputs: str | list[str],
        inputs: dict[str, NodeInput],
        site: str,
        outcome: str,
    ) -> None:
        datasets: dict[str, str] = {}
        list_keys: dict[str, list[str]] = {}
        for argument, source in inputs.items():
            if isinstance(source, str):
                datasets[argument] = qualify_dataset(source, site, outcome)
            else:
                names = self._list_datasets(source, site, outcome)
                list_keys[argument] = [f"{argument}.{name}" for name in names]
                datasets |= zip(list_keys[argument], names, strict=True)

        @wraps(function)
        def call_with_lists(**values: Any) -> Any:
            lists = {name: [values.pop(key) for key in keys] for name, keys in list_keys.items()}
            return function(**values, **lists)

        self._nodes.append(
            Node(
                call_with_lists if list_keys else function,
                datasets,
                qualify_dataset(outputs, site, outcome)
                if isinstance(outputs, str)
                else [qualify_dataset(name, site, outcome) for name in outputs],
                name=function.__name__,
                namespace=join_names(self.stage, site, outcome),
                tags=self.stage,
            )
        )

    def _list_datasets(self, source: PerSite | OtherOutcomes, site: str, outcome: str) -> list[str]:
        is_per_site = isinstance(source, PerSite)
        outcomes = [outcome] if is_per_site else [o for o in self.outcomes if o != outcome]
        pairs = product(outcomes, [site] if site else self.sites)
        return list(dict.fromkeys(qualify_dataset(source.name, s, o) for o, s in pairs))
