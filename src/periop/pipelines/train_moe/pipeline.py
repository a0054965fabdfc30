from kedro.pipeline import Pipeline

from periop.pipelines.namespaces import SINGLE_OUTCOME, SINGLE_SITE
from periop.pipelines.node_factory import NodeFactory
from periop.pipelines.train_moe import nodes

TRAINING_INPUTS = {
    "choice": "model_choice",
    "features": "features",
    "folds": "prepared_folds",
    "calibration": "params:calibration",
    "seed": "params:seed",
    "device": "params:device",
}


def create_pipeline(
    sites: tuple[str, ...] = SINGLE_SITE, outcomes: tuple[str, ...] = SINGLE_OUTCOME
) -> Pipeline:
    """Create the stage for the dataset namespaces `sites` and `outcomes`."""
    factory = NodeFactory("train_moe", sites, outcomes)
    factory.add_site_nodes(
        nodes.train_prime_moe, "mixture_fits", settings="params:networks", **TRAINING_INPUTS
    )
    return factory.create_pipeline()
