"""Leave-one-group-out validation, on a site at which some patients attend two hospitals."""

import re
import zipfile
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from periop import PeriopError, load_bundle
from periop.core.parameters import load_parameters
from periop.features.predictors import resolve_predictors
from periop.schema.variables import Variable
from periop.training.splits import make_splits
from tests.flat_site import FLAT_SITE_MAPPING, generate_flat_site, load_run_cohort
from tests.pipeline_runs import skip_figure_rendering

MAPPING = FLAT_SITE_MAPPING.replace(
    "asa: asa}", "asa: asa, hospital: hospital, region: region}"
) + (
    "variables:\n"
    "  hospital: {label: Hospital, kind: category, known: before}\n"
    "  region: {label: Region, kind: category, known: before}\n"
)
RARE_LEVELS = ["secreta", "secretb"]
OVERRIDES = {
    "split.design": "leave_one_group_out",
    "split.group_by": "hospital",
    "prediction_time": "before_surgery",
    "models": "logistic",
    "report.suppress_below": 5,
}


@pytest.fixture(scope="module")
def grouped_run(tmp_path_factory):
    site = generate_flat_site(case_count=420)
    hospital = np.random.default_rng(0).choice(["unit 10", "unit 2", "unit 3", "unit 4"], 420)
    hospital[:3] = [*RARE_LEVELS, RARE_LEVELS[0]]
    region = np.where(np.isin(hospital, ["unit 10", "unit 2"]), "east", "west")
    site = replace(site, cases=site.cases.with_columns(hospital=hospital, region=region))
    return site.write_files(tmp_path_factory.mktemp("groups"), mapping=MAPPING)


@pytest.fixture(scope="module")
def cohort(grouped_run):
    return load_run_cohort(grouped_run)


def split_cohort(cohort):
    settings = load_parameters(split={"group_by": "hospital"}).split
    return make_splits(cohort.study_cases, cohort.site, settings, 1, has_series=False)


def select_predictors(cohort, group_by="hospital", **settings):
    parameters = load_parameters(predictors=settings)
    return resolve_predictors([cohort], "end_of_surgery", parameters.predictors, group_by)


def replace_columns(cohort, **columns):
    return replace(cohort, cases=cohort.cases.with_columns(**columns))


def test_each_case_is_tested_once_by_a_fold_without_its_group_or_patient(cohort):
    cases, splits = cohort.study_cases, split_cohort(cohort)
    final_fold, *folds = splits.folds
    assert [f.group for f in folds] == ["unit 2", "unit 3", "unit 4", "unit 10", "All others"]
    assert len(final_fold.train_indices) == len(cases)
    assert sorted(np.concatenate([f.test_indices for f in folds])) == list(range(len(cases)))
    for fold in folds:
        train, test = cases[fold.train_indices], cases[fold.test_indices]
        assert set(test["hospital"]) == (set(RARE_LEVELS) if fold is folds[-1] else {fold.group})
        assert train.equals(cases.filter(~pl.col("patient_id").is_in(test["patient_id"].implode())))
    shared_count = (cases.group_by("patient_id").agg(pl.n_unique("hospital"))["hospital"] > 1).sum()
    assert f"{shared_count} patients have operations in several groups" in splits.design_reason


def test_grouping_variable_and_its_proxies_are_not_predictors(cohort):
    category = Variable(label="Ward", kind="category", known="before")
    grade = Variable(label="Grade", kind="ordinal", known="before", derived={"sum_of": "asa"})
    cohort = replace(
        replace_columns(cohort, ward=pl.col("hospital") + pl.col("sex"), grade=pl.col("age") // 30),
        variables=cohort.variables | {"ward": category, "grade": grade},
    )
    all_names = select_predictors(cohort, None).variables.keys()
    assert all_names - select_predictors(cohort).variables.keys() == {"hospital", "region", "ward"}
    assert all_names - select_predictors(cohort, "asa").variables.keys() == {"asa", "grade"}
    assert "region" in select_predictors(cohort, include="region").variables
    with pytest.raises(PeriopError, match=r"'hospital' cannot be a predictor.*split.group_by"):
        select_predictors(cohort, include="hospital")


@pytest.mark.parametrize(
    ("group_by", "values", "message"),
    [
        ("hospitl", pl.col("hospital"), "no variable 'hospitl'.*Did you mean 'hospital'"),
        ("age", pl.col("hospital"), "of kind measurement.*kind: category"),
        ("hr", pl.col("hospital"), "a time series"),
        ("hospital", pl.col("hospital").replace("unit 2", None), r"missing for \d+ of 420"),
        ("hospital", pl.lit("north"), "a single group"),
        ("hospital", pl.col("hospital").replace("unit 2", "Pooled"), "a level 'pooled'"),
        ("hospital", pl.col("patient_id"), "looks like an identifier"),
    ],
)
def test_invalid_grouping_variable_is_refused(cohort, group_by, values, message):
    with pytest.raises(PeriopError, match=message):
        select_predictors(replace_columns(cohort, hospital=values), group_by)


def test_too_many_groups_are_refused(cohort):
    index = pl.int_range(pl.len())
    cohort = replace_columns(
        replace(cohort, cases=pl.concat([cohort.cases] * 2)),
        patient_id=index.cast(str),
        hospital=(index % 101).cast(str),
    )
    with pytest.raises(PeriopError, match="101 groups, and the limit is 100"):
        select_predictors(cohort)


def test_group_with_nearly_all_events_is_refused(cohort):
    outcome = pl.col("outcome") * (pl.col("hospital") == "unit 3")
    with pytest.raises(
        PeriopError, match=r"Without the group 'unit 3'.* holds 0 patients who died"
    ):
        split_cohort(replace_columns(cohort, outcome=outcome))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"design": "leave_one_group_out"}, "needs group_by"),
        ({"design": "holdout", "group_by": "hospital"}, "not holdout"),
        ({"test_from": "2020-01-01", "group_by": "hospital"}, "different designs"),
        ({"repeats": 3, "group_by": "hospital"}, "repeats: 3 does not apply"),
    ],
)
def test_contradictory_settings_are_refused(settings, message):
    with pytest.raises(PeriopError, match=message):
        load_parameters(split=settings)


def test_run_publishes_and_describes_the_held_out_groups(grouped_run):
    with skip_figure_rendering(), redirect_stdout(StringIO()) as output:
        grouped_run.run_in_process(overrides=OVERRIDES)
    predictions, metrics = map(grouped_run.read_table, ("predictions", "group_metrics"))
    assert predictions["case_id"].is_unique().all()
    aurocs = dict(metrics.filter(metric="auroc")["group", "value"].rows())
    pooled_auroc = aurocs.pop("pooled")
    assert aurocs.pop("All others") is None
    assert min(aurocs.values()) < pooled_auroc < max(aurocs.values())
    for group, auroc in aurocs.items():
        rows = predictions.filter(group=group)
        assert auroc == pytest.approx(roc_auc_score(rows["outcome"], rows["risk"]))
    assert grouped_run.read_table("group_heterogeneity")["groups"].to_list() == [4] * 3
    assert f"The pooled AUROC is {pooled_auroc:.3f}" in output.getvalue()

    directory = grouped_run.latest_directory
    manifest = load_bundle(directory / "bundle").manifest
    assert manifest.cases == len(predictions)
    assert not {"hospital", "region"} & manifest.inputs.keys()
    assert "prediction intervals for a new group" in manifest.training
    report = (directory / "report.html").read_text("utf-8")
    with zipfile.ZipFile(directory / "manuscript" / "manuscript.docx") as archive:
        manuscript = archive.read("word/document.xml").decode()
    for text in (report, manuscript):
        assert "formed 5 groups by hospital" in text
        assert re.search(rf"The pooled AUROC (is|was) {pooled_auroc:.3f}", text)
        assert "omit at least one group whose results are hidden" in text
        assert not re.search("[Ss]ecret|[Ii]n the test set", text + output.getvalue())
    # The rare group's counts could be derived from the others', so a second group is hidden.
    assert pl.read_csv(directory / "tables" / "groups.csv")["Deaths"].to_list().count("hidden") == 2
