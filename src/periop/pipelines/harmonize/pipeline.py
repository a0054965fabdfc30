from kedro.pipeline import Pipeline

from periop.pipelines.harmonize import nodes
from periop.pipelines.namespaces import ALL_OUTCOMES, SINGLE_OUTCOME, SINGLE_SITE, join_names
from periop.pipelines.node_factory import NodeFactory, PerSite


def create_pipeline(
    sites: tuple[str, ...] = SINGLE_SITE, outcomes: tuple[str, ...] = SINGLE_OUTCOME
) -> Pipeline:
    """Create the stage for the dataset namespaces `sites` and `outcomes`."""
    factory = NodeFactory("harmonize", sites, outcomes)
    common = factory.select_outcomes(*SINGLE_OUTCOME)
    common.add_shared_node(
        nodes.resolve_cohort_definition,
        "cohort_definition",
        raw_tables=PerSite("raw_tables"),
        prediction_time="params:prediction_time",
        settings="params:cohort",
    )
    inputs = {"raw_tables": "raw_tables", "definition": "cohort_definition"}
    if outcomes == SINGLE_OUTCOME:
        common.add_site_nodes(nodes.build_cohort, ["cohort", "cases", "events"], **inputs)
    else:
        names = [join_names(outcome, name) for outcome in outcomes for name in ("cohort", "cases")]
        names += [join_names(ALL_OUTCOMES, "cohort"), "events"]
        common.add_site_nodes(nodes.build_outcome_cohorts, names, **inputs)
    if sites != SINGLE_SITE:
        common.add_shared_node(
            nodes.concatenate_cohorts,
            ["cases", "events"],
            cohorts=PerSite("cohort"),
            events=PerSite("events"),
        )
        factory.select_outcomes(*outcomes[1:]).add_shared_node(
            nodes.concatenate_cases, "cases", cohorts=PerSite("cohort")
        )
    return factory.create_pipeline()
