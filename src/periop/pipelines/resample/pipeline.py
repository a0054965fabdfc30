from kedro.pipeline import Pipeline

from periop.pipelines.namespaces import ALL_OUTCOMES, SINGLE_OUTCOME, SINGLE_SITE, join_names
from periop.pipelines.node_factory import NodeFactory, PerSite
from periop.pipelines.resample import nodes


def create_pipeline(
    sites: tuple[str, ...] = SINGLE_SITE, outcomes: tuple[str, ...] = SINGLE_OUTCOME
) -> Pipeline:
    """Create the stage for the dataset namespaces `sites` and `outcomes`."""
    factory = NodeFactory("resample", sites, outcomes)
    factory.add_shared_node(
        nodes.select_predictors,
        "predictors",
        cohorts=PerSite("cohort"),
        definition="cohort_definition",
        settings="params:predictors",
        group_by="params:split.group_by",
    )
    extraction = factory
    if outcomes != SINGLE_OUTCOME:
        extraction = factory.select_outcomes(ALL_OUTCOMES)
        factory.add_site_nodes(
            nodes.select_study_features,
            "features",
            cohort="cohort",
            pooled_cohort=join_names(ALL_OUTCOMES, "cohort"),
            pooled_features=join_names(ALL_OUTCOMES, "features"),
        )
    extraction.add_site_nodes(
        nodes.embed_texts,
        "embeddings",
        cohort="cohort",
        predictors="predictors",
        request="encoder_request",
    )
    extraction.add_site_nodes(
        nodes.resample_series,
        "features",
        cohort="cohort",
        events="events",
        predictors="predictors",
        settings="params:features",
        embeddings="embeddings",
    )
    return factory.create_pipeline()
