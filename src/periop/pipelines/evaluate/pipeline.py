from kedro.pipeline import Pipeline

from periop.pipelines.evaluate import nodes
from periop.pipelines.namespaces import SINGLE_OUTCOME, SINGLE_SITE
from periop.pipelines.node_factory import NodeFactory, PerSite


def create_pipeline(
    sites: tuple[str, ...] = SINGLE_SITE, outcomes: tuple[str, ...] = SINGLE_OUTCOME
) -> Pipeline:
    """Create the stage for the dataset namespaces `sites` and `outcomes`."""
    factory = NodeFactory("evaluate", sites, outcomes)
    factory.add_shared_node(
        nodes.predict_held_out,
        ["predictions", "predictions_later_repeats", "scenario_predictions"],
        cohorts=PerSite("cohort"),
        events=PerSite("events"),
        features=PerSite("features"),
        fitted_models=PerSite("fitted_models"),
        predictors="predictors",
        settings="params:features",
        lead_minutes="params:evaluation.lead_minutes",
    )
    factory.add_shared_node(
        nodes.predict_landmarks,
        ["landmark_results", "landmark_evaluation"],
        cohorts=PerSite("cohort"),
        events=PerSite("events"),
        features=PerSite("features"),
        fitted_models=PerSite("fitted_models"),
        predictors="predictors",
        feature_settings="params:features",
        threshold_settings="params:thresholds",
        settings="params:evaluation",
        seed="params:seed",
    )
    factory.add_shared_node(
        nodes.select_alert_thresholds,
        "thresholds",
        cohorts=PerSite("cohort"),
        fitted_models=PerSite("fitted_models"),
        settings="params:thresholds",
    )
    factory.add_site_nodes(
        nodes.compute_expert_weights, "routing", fitted_models="fitted_models", features="features"
    )
    factory.add_site_nodes(
        nodes.describe_models,
        "development",
        cohort="cohort",
        folds="folds",
        features="features",
        predictors="predictors",
        choice="model_choice",
        fitted_models="fitted_models",
    )
    factory.add_shared_node(
        nodes.measure_performance,
        ["evaluation", "metrics"],
        cohorts=PerSite("cohort"),
        events=PerSite("events"),
        routing=PerSite("routing"),
        developments=PerSite("development"),
        predictions="predictions",
        later_repeats="predictions_later_repeats",
        scenario_predictions="scenario_predictions",
        thresholds="thresholds",
        predictors="predictors",
        threshold_settings="params:thresholds",
        settings="params:evaluation",
        seed="params:seed",
    )
    factory.add_shared_node(
        nodes.package_models,
        "bundles",
        cohorts=PerSite("cohort"),
        events=PerSite("events"),
        features=PerSite("features"),
        fitted_models=PerSite("fitted_models"),
        developments=PerSite("development"),
        predictors="predictors",
        evaluation="evaluation",
        feature_settings="params:features",
        threshold_settings="params:thresholds",
        settings="params:bundle",
    )
    return factory.create_pipeline()
