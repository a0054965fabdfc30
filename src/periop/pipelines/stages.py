"""The stages, and the pipelines that consist of them."""

from collections.abc import Iterable
from importlib import import_module

from kedro.pipeline import Node, Pipeline

from periop.core.errors import PeriopError
from periop.core.parameters import Parameters
from periop.pipelines.namespaces import SINGLE_SITE, list_outcome_namespaces, list_site_namespaces

# Each is a package beside this module.
STAGES = (
    *("ingest", "harmonize", "resample", "split"),
    *("train_moe", "train_baselines", "evaluate", "interpret"),
)
ALL_STAGES = (*STAGES, "ablation")  # which branches off after `split`
RECIPROCAL_VALIDATION = "reciprocal_validation"


def create_stages(
    stages: Iterable[str], sites: tuple[str, ...] = SINGLE_SITE, outcome_count: int = 1
) -> Pipeline:
    """Create the pipeline of `stages` for the namespaces `sites` and `outcome_count` outcomes."""
    outcomes = list_outcome_namespaces(outcome_count)
    return Pipeline(
        import_module(f"periop.pipelines.{stage}").create_pipeline(sites, outcomes)
        for stage in stages
    )


def create_reciprocal_validation(external_site_count: int, outcome_count: int = 1) -> Pipeline:
    """Create all stages for `site`, `external_site_count` others and `outcome_count` outcomes."""
    return create_stages(STAGES, list_site_namespaces(external_site_count), outcome_count)


def get_stage(node: Node) -> str | None:
    """Return the stage of `node`, or None if it is a user's node."""
    stage = str(node.namespace).split(".")[0]
    is_built_in = getattr(node.func, "__module__", None) == f"periop.pipelines.{stage}.nodes"
    return stage if is_built_in and stage in ALL_STAGES else None


def create_graph(pipeline: Pipeline, settings: Parameters) -> Pipeline:
    """Return `pipeline` with the nodes of periop upstream of it.

    Args:
        pipeline: The nodes that are selected to run.
        settings: Gives the outcomes, and the sites if `pipeline` uses a site's namespace.

    Raises:
        PeriopError: If `pipeline` has nodes of periop that would ignore a further outcome.
    """
    outcome_count = len(settings.cohort.outcome)
    stages = create_reciprocal_validation(len(settings.external_site), outcome_count)
    known_nodes = set(stages.nodes)
    if not any(name.startswith("site_") for name in pipeline.datasets() & stages.all_outputs()):
        stages = create_stages(ALL_STAGES, SINGLE_SITE, outcome_count)
        known_nodes.update(stages.nodes)
    if outcome_count > 1 and not set(filter(get_stage, pipeline.nodes)) <= known_nodes:
        raise PeriopError(
            "A list in cohort.outcome needs `kedro run`, or `settings.SESSION_CLASS`."
        )
    outputs = pipeline.all_outputs()
    graph = pipeline + Pipeline(n for n in stages.nodes if outputs.isdisjoint(n.outputs))
    return graph.to_nodes(*(node.name for node in pipeline.nodes))


def expand_outcomes(pipeline: Pipeline, outcome_count: int) -> Pipeline:
    """Return the single-site `pipeline` with each of its stages built for `outcome_count` outcomes.

    Raises:
        PeriopError: If it has only part of a stage, or has altered one.
    """
    built_in_nodes = set(filter(get_stage, pipeline.nodes))
    stages = {str(get_stage(node)) for node in built_in_nodes}
    if built_in_nodes != set(create_stages(stages).nodes):
        raise PeriopError(
            "A list in cohort.outcome needs a pipeline of whole, unaltered stages. Run one "
            "outcome at a time, or select nodes with --to-nodes."
        )
    project_nodes = [node for node in pipeline.nodes if node not in built_in_nodes]
    return create_stages(stages, SINGLE_SITE, outcome_count) + Pipeline(project_nodes)


def sort_by_stage(pipeline: Pipeline) -> list[Node]:
    """Return the nodes of `pipeline` in a topological order that finishes a stage at a time."""
    ranks: dict[Node, int] = {}
    dependencies = pipeline.node_dependencies
    for node in pipeline.nodes:
        rank = ALL_STAGES.index(get_stage(node) or ALL_STAGES[0])
        ranks[node] = max([rank, *(ranks[parent] for parent in dependencies[node])])
    return sorted(ranks, key=ranks.__getitem__)
