from kedro.pipeline import Pipeline

from periop.pipelines.ingest import nodes
from periop.pipelines.namespaces import SINGLE_OUTCOME, SINGLE_SITE
from periop.pipelines.node_factory import NodeFactory


def create_pipeline(
    sites: tuple[str, ...] = SINGLE_SITE, outcomes: tuple[str, ...] = SINGLE_OUTCOME
) -> Pipeline:
    """Create the stage for the dataset namespaces `sites` and `outcomes`."""
    factory = NodeFactory("ingest", sites, outcomes).select_outcomes(*SINGLE_OUTCOME)
    factory.add_site_nodes(nodes.read_site_files, "raw_tables", source="site_files")
    return factory.create_pipeline()
