from kedro.pipeline import Pipeline

from periop.pipelines.interpret import nodes
from periop.pipelines.namespaces import SINGLE_OUTCOME, SINGLE_SITE
from periop.pipelines.node_factory import NodeFactory, OtherOutcomes, PerSite


def create_pipeline(
    sites: tuple[str, ...] = SINGLE_SITE, outcomes: tuple[str, ...] = SINGLE_OUTCOME
) -> Pipeline:
    """Create the stage for the dataset namespaces `sites` and `outcomes`."""
    factory = NodeFactory("interpret", sites, outcomes)
    model_inputs = {name: name for name in ("cohort", "fitted_models", "features", "predictors")}
    factory.add_site_nodes(
        nodes.compute_explanations,
        "explanations",
        **model_inputs,
        routing="routing",
        settings="params:explanations",
        seed="params:seed",
        device="params:device",
    )
    factory.add_site_nodes(
        nodes.run_diagnostics,
        "diagnostics",
        **model_inputs,
        settings="params:diagnostics",
        thresholds="params:thresholds",
        explanations="params:explanations",
        evaluation="params:evaluation",
        preprocessing="params:preprocessing",
        tabular="params:tabular",
        seed="params:seed",
        device="params:device",
    )
    factory.add_shared_node(
        nodes.render_report,
        "report",
        cohorts=PerSite("cohort"),
        events=PerSite("events"),
        features=PerSite("features"),
        developments=PerSite("development"),
        explanations=PerSite("explanations"),
        diagnostics=PerSite("diagnostics"),
        predictors="predictors",
        evaluation="evaluation",
        landmarks="landmark_evaluation",
        bundles="bundles",
        parameters="parameters",
        provenance="provenance",
    )
    if outcomes != SINGLE_OUTCOME:
        factory.select_outcomes(*SINGLE_OUTCOME).add_shared_node(
            nodes.render_overview,
            "overview",
            cohorts=PerSite("cohort"),
            developments=PerSite("development"),
            evaluation="evaluation",
            other_cohorts=OtherOutcomes("cohort"),
            other_developments=OtherOutcomes("development"),
            other_evaluations=OtherOutcomes("evaluation"),
            predictors="predictors",
            parameters="parameters",
        )
    return factory.create_pipeline()
