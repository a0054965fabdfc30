from kedro.pipeline import Pipeline

from periop.pipelines.ablation import nodes
from periop.pipelines.namespaces import SINGLE_OUTCOME, SINGLE_SITE
from periop.pipelines.node_factory import NodeFactory


def create_pipeline(
    sites: tuple[str, ...] = SINGLE_SITE, outcomes: tuple[str, ...] = SINGLE_OUTCOME
) -> Pipeline:
    """Create the stage for the dataset namespaces `sites` and `outcomes`."""
    factory = NodeFactory("ablation", sites, outcomes)
    factory.add_site_nodes(
        nodes.train_ablation_variants,
        "ablation",
        cohort="cohort",
        predictors="predictors",
        features="features",
        folds="prepared_folds",
        networks="params:networks",
        settings="params:ablation",
        resample_count="params:evaluation.resamples",
        seed="params:seed",
        device="params:device",
    )
    factory.add_site_nodes(
        nodes.render_ablation_report, "ablation_report", cohort="cohort", ablation="ablation"
    )
    return factory.create_pipeline()
