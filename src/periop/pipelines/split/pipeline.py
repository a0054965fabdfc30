from kedro.pipeline import Pipeline

from periop.pipelines.namespaces import SINGLE_OUTCOME, SINGLE_SITE
from periop.pipelines.node_factory import NodeFactory, OtherOutcomes, PerSite
from periop.pipelines.split import nodes


def create_pipeline(
    sites: tuple[str, ...] = SINGLE_SITE, outcomes: tuple[str, ...] = SINGLE_OUTCOME
) -> Pipeline:
    """Create the stage for the dataset namespaces `sites` and `outcomes`."""
    factory = NodeFactory("split", sites, outcomes)
    model_inputs = {"names": "params:models", "predictors": "predictors"}
    if outcomes == SINGLE_OUTCOME:
        factory.add_shared_node(nodes.select_models, "model_choice", **model_inputs)
    else:
        factory.add_shared_node(
            nodes.select_outcome_models,
            "model_choice",
            **model_inputs,
            cohorts=PerSite("cohort"),
            other_cohorts=OtherOutcomes("cohort"),
            uses_auxiliary_targets="params:auxiliary_targets",
        )
    factory.add_site_nodes(
        nodes.split_patients,
        ["folds", "splits"],
        cohort="cohort",
        other_cohorts=OtherOutcomes("cohort"),
        predictors="predictors",
        settings="params:split",
        seed="params:seed",
    )
    if sites != SINGLE_SITE:
        factory.add_shared_node(nodes.concatenate_splits, "splits", tables=PerSite("splits"))
    factory.add_site_nodes(
        nodes.fit_preprocessing,
        "prepared_folds",
        cohort="cohort",
        other_cohorts=OtherOutcomes("cohort"),
        features="features",
        folds="folds",
        predictors="predictors",
        settings="params:preprocessing",
        uses_auxiliary_targets="params:auxiliary_targets",
    )
    return factory.create_pipeline()
