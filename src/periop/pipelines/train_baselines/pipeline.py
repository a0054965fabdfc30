from kedro.pipeline import Pipeline

from periop.pipelines.namespaces import SINGLE_OUTCOME, SINGLE_SITE
from periop.pipelines.node_factory import NodeFactory
from periop.pipelines.train_baselines import nodes
from periop.pipelines.train_moe.pipeline import TRAINING_INPUTS


def create_pipeline(
    sites: tuple[str, ...] = SINGLE_SITE, outcomes: tuple[str, ...] = SINGLE_OUTCOME
) -> Pipeline:
    """Create the stage for the dataset namespaces `sites` and `outcomes`."""
    factory = NodeFactory("train_baselines", sites, outcomes)
    factory.add_site_nodes(
        nodes.train_other_networks, "network_fits", settings="params:networks", **TRAINING_INPUTS
    )
    factory.add_site_nodes(
        nodes.train_text_models,
        "text_fits",
        settings="params:networks",
        text="params:text",
        **TRAINING_INPUTS,
    )
    factory.add_site_nodes(
        nodes.train_tabular_models, "tabular_fits", settings="params:tabular", **TRAINING_INPUTS
    )
    factory.add_site_nodes(
        nodes.train_compact_model,
        "compact_fits",
        choice="model_choice",
        features="features",
        folds="prepared_folds",
        settings="params:compact",
        seed="params:seed",
    )
    factory.add_site_nodes(
        nodes.build_ensemble,
        "fitted_models",
        choice="model_choice",
        folds="prepared_folds",
        calibration="params:calibration",
        mixture_fits="mixture_fits",
        network_fits="network_fits",
        text_fits="text_fits",
        tabular_fits="tabular_fits",
        compact_fits="compact_fits",
    )
    return factory.create_pipeline()
