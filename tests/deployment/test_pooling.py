import json
import shutil

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from typer.testing import CliRunner

import periop
from periop import PeriopError
from periop.bundle.bundle import Bundle
from periop.cli.main import app
from periop.deployment.aggregates import ValidationAggregates
from periop.evaluation.group_results import record_held_out_groups
from periop.evaluation.recorder import EvaluationRecorder
from tests.pipeline_runs import skip_figure_rendering

EQUATION = """
label: Age alone
outcome: {label: In-hospital death}
intercept: -5
terms: [{variable: age, coefficient: 0.05}]
"""
MAPPING = """
format_version: 1
cases: {file: cases, case_id: case, patient_id: patient, columns: {age: age}}
outcome: {died_in_hospital: died}
"""
DEATH_COUNT_BY_SITE = {"north": 30, "south": 45, "east": 20, "small": 3}


def validate_site(directory, site, death_count):
    rng = np.random.default_rng(death_count)
    age = rng.integers(30, 90, 200)
    order = np.argsort(rng.random(200) / expit(0.05 * age - 5))
    cases = {
        "case": [f"CASE{index}" for index in range(200)],
        "patient": [f"PATIENT{site}{index % 170}" for index in range(200)],
        "age": age,
        "died": np.isin(np.arange(200), order[:death_count]) * 1,
    }
    (directory / "raw" / site).mkdir(parents=True)
    pl.DataFrame(cases).write_csv(directory / "raw" / site / "cases.csv")
    mapping_path = directory / f"{site}.yml"
    mapping_path.write_text(MAPPING)
    periop.validate(directory / "bundle", mapping_path, directory / "raw", directory / site)


@pytest.fixture(scope="module")
def validations(tmp_path_factory):
    """A directory with the output of `periop validate` for each site."""
    directory = tmp_path_factory.mktemp("validations")
    (directory / "equation.yml").write_text(EQUATION)
    periop.import_model(directory / "equation.yml", directory / "bundle")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("periop.deployment.validation.write_study_report", lambda *_, **__: None)
        for site, death_count in DEATH_COUNT_BY_SITE.items():
            validate_site(directory, site, death_count)
    return directory


@pytest.fixture
def write_variant(validations, tmp_path):
    """`write_variant(site, changes)` writes a valid file of that site's results with `changes`."""

    def write_file(site, changes):
        aggregates = ValidationAggregates.read_file(validations / site / "aggregates.json")
        aggregates.copy_with_overrides(changes).write_file(tmp_path / f"{site}.json")
        return tmp_path / f"{site}.json"

    return write_file


def test_pooled_files_equal_the_analysis_of_the_joined_rows(validations, tmp_path):
    for site in DEATH_COUNT_BY_SITE:
        (tmp_path / site).mkdir()
        shutil.copy(validations / site / "aggregates.json", tmp_path / site)
    directories = [str(tmp_path / site) for site in DEATH_COUNT_BY_SITE]
    with skip_figure_rendering():
        result = CliRunner().invoke(app, ["pool", *directories, "--out", str(tmp_path / "out")])
    assert result.exit_code == 0, result.exception
    assert "omit “small”, with fewer than 5 patients who died" in result.output

    rows = pl.concat(
        pl.read_parquet(validations / site / "predictions.parquet").with_columns(fold=index)
        for index, site in enumerate(DEATH_COUNT_BY_SITE)
    )
    recorder = EvaluationRecorder().bind_keys(train_site="", test_site="", model="equation")
    record_held_out_groups(recorder, rows.with_columns(group="test_site"))
    for name, expected in recorder.build_tables().items():
        table = pl.read_parquet(tmp_path / "out" / f"{name}.parquet").drop("deaths", strict=False)
        assert table.equals(expected.select(table.columns))
    pooled = pl.read_parquet(tmp_path / "out" / "group_metrics.parquet")
    own = pl.read_parquet(validations / "north" / "metrics.parquet")
    values = pooled.filter(group="north").join(own, on="metric")["value", "value_right"]
    assert len(values) == 3
    assert values["value"].to_list() == pytest.approx(values["value_right"].to_list())


def test_file_has_no_identifier_path_or_small_count(validations):
    text = (validations / "small" / "aggregates.json").read_text("utf-8")
    assert len(text) < 3000
    assert not any(word in text for word in ("CASE", "PATIENT", validations.name))
    statistics = json.loads(text)["statistics"]
    assert (statistics["case_count"], statistics["event_count"]) == (200, None)
    assert {e["value"] or e["standard_error"] for e in statistics["estimates"].values()} == {None}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bundle.fingerprint": "f" * 64}, "different bundles"),
        ({"outcome.name": "30_day", "outcome.label": "Death within 30 days"}, "different outcomes"),
        ({"site.is_simulated": True}, "mix SIMULATED and real"),
        ({"site.shares_patients_with": ["north"]}, "share patients"),
    ],
)
def test_incompatible_sites_are_refused(validations, write_variant, changes, message):
    with pytest.raises(PeriopError, match=f"north.* and .*south.json .*{message}"):
        periop.pool([validations / "north", write_variant("south", changes)])


def test_local_recalibration_is_refused(validations, write_variant):
    parent = Bundle.load(validations / "bundle").fingerprint
    changes = {"bundle.fingerprint": "f" * 64, "bundle.recalibrated_from": parent}
    with pytest.raises(PeriopError, match="different recalibrations"):
        periop.pool([validations / "north", write_variant("south", changes)])


def test_wrong_arguments_are_refused(validations, write_variant, tmp_path):
    north, south = validations / "north", validations / "south"
    earlier_release = shutil.copytree(
        south, tmp_path / "earlier", ignore=shutil.ignore_patterns("aggregates.json")
    )
    for paths, options, message in [
        ([north], {}, "2 to 200 sites, and the arguments give 1"),
        ([north, write_variant("north", {"site.name": "renamed"})], {}, "count twice"),
        ([north, tmp_path / "absent"], {}, "no file or directory"),
        ([north, earlier_release], {}, "run `periop validate` again"),
        ([north, south / "predictions.parquet"], {}, "not a file of validation aggregates"),
        ([north, south], {"labels": ["A"]}, "1 labels were given for 2 sites"),
        ([north, south], {"labels": ["A", "Pooled"]}, "must be distinct"),
        ([north, south], {"out": south}, "is an input"),
    ]:
        with pytest.raises(PeriopError, match=message):
            periop.pool(paths, **options)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"event_count": 45', '"event_count": 44', "does not match its checksum"),
        ('"format_version": 1', '"format_version": 2', "Upgrade periop"),
        ('"statistics": {', "", "or is damaged"),
    ],
)
def test_altered_file_is_refused(validations, tmp_path, old, new, message):
    text = (validations / "south" / "aggregates.json").read_text("utf-8")
    (tmp_path / "south.json").write_text(text.replace(old, new), "utf-8")
    with pytest.raises(PeriopError, match=message):
        periop.pool([validations / "north", tmp_path])


def test_files_saved_again_under_other_names_give_the_same_result(validations, tmp_path):
    for site, encoding in (("north", "utf-8-sig"), ("south", "utf-16")):
        text = (validations / site / "aggregates.json").read_text("utf-8")
        (tmp_path / f"{site} (1).json").write_text(text, encoding, newline="\r\n")
    assert periop.pool(tmp_path).equals(periop.pool([validations / "north", validations / "south"]))


def test_sites_with_one_mapping_name_stay_distinct(write_variant):
    paths = [write_variant(site, {"site.name": "mine"}) for site in ("north", "south")]
    metrics = periop.pool(paths)
    assert list(metrics["group"].unique()) == ["mine (north)", "mine (south)", "pooled"]
    cautions = " ".join(metrics.attrs["cautions"])
    assert "2 files have the mapping name 'mine'" in cautions
    assert "A prediction interval needs at least 3 sites" in cautions
    assert list(periop.pool(paths, labels=["A", "B"])["group"].unique()) == ["A", "B", "pooled"]


def test_report_marks_its_limitations_and_keeps_names_as_text(write_variant, tmp_path):
    name, simulated = "=<b>$\\x{$", {"site.is_simulated": True}
    changes = {"site.overlaps_training_data": True, "outcome.definition": "Another."}
    paths = [
        write_variant("north", simulated | {"site.name": name}),
        write_variant("south", simulated | changes),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("periop.reporting.chart_rendering.DOTS_PER_INCH", 30)
        periop.pool(paths, tmp_path / "out")
    report = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert name not in report
    for text in (
        *("=&lt;b&gt;", "Partly in-sample validation", "on patients of south"),
        *("definitions of the outcome differ", "Simulated data: not evidence"),
    ):
        assert text in report
    assert "=&lt;b&gt;$\\x{$" in (tmp_path / "out/figures/forest_auroc.svg").read_text("utf-8")
    assert pl.read_csv(tmp_path / "out/tables/sites.csv")["Site"][0] == f"'{name}"
