"""The compact model of a study: its bundle, its equation file and what the report prints."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from sklearn.metrics import roc_auc_score

import periop
from tests.pipeline_runs import (
    REPOSITORY_ROOT,
    PipelineRun,
    build_run_arguments,
    run_kedro,
    skip_figure_rendering,
)
from tests.site_files import load_site_cohort


def read_report_table(run, name):
    path = run.latest_directory / "tables" / f"{name}.csv"
    return (
        pd.read_csv(path, dtype=str, keep_default_na=False)
        .drop(columns="Source of data", errors="ignore")
        .to_numpy()
        .tolist()
    )


def get_bundle_path(run):
    return run.latest_directory / "bundles" / run.site / "compact"


def load_test_cases(run):
    """Return the compact model's inputs for the held-out cases, with its `risk` for them."""
    names = periop.load_bundle(get_bundle_path(run)).inputs["variable"]
    cases = load_site_cohort(run.site, run.data_root).cases.select("case_id", *names)
    predictions = run.read_table("predictions").filter(model="compact")
    return cases.join(predictions.select("case_id", "outcome", "risk"), on="case_id")


def convert_to_formula(equation_rows, cells):
    """Write the printed equation as a spreadsheet formula. `cells` has each input's cell."""
    products = []
    for _, term, coefficient in equation_rows:
        term, coefficient = (text.lstrip("'").replace("−", "-") for text in (term, coefficient))
        if term == "1":
            products.append(coefficient)
            continue
        name = next(word for word in re.findall(r"\w+", term) if word in cells)
        cell, condition = cells[name], re.fullmatch(r"\[\w+ (\S+) ?(.*?)(?: \(.*\))?\]", term)
        if not condition:
            value = re.sub(r"min|max", lambda m: m[0].upper(), term.replace(name, cell))
        elif condition[1] == "≠":
            value = "*".join(f'({cell}<>"{level}")' for level in condition[2].split(", "))
        elif condition[1] == "=":
            value = f'({cell}&""="{condition[2]}")'
        else:
            value = f"({cell}>={condition[2]})" if condition[1] == "≥" else "0"
        blank_value = int(term.endswith(" missing]"))
        products.append(f"({coefficient})*IF(ISBLANK({cell}),{blank_value},{value})")
    return f"=1/(1+EXP(-({'+'.join(products)})))"


def evaluate_formula(formula, values):
    """Evaluate the subset of spreadsheet syntax in `formula`, with `values` by cell."""
    code = re.sub(r'(\w+)&""=', r"TEXT(\1)==", formula[1:]).replace("<>", "!=")
    code = re.sub(r"ISBLANK\((\w+)\)", lambda match: str(values[match[1]] is None), code)
    functions = {"EXP": np.exp, "MIN": min, "MAX": max, "IF": lambda test, a, b: a if test else b}
    functions["TEXT"] = lambda value: value if isinstance(value, str) else f"{value:g}"
    return eval(code, functions, {cell: value or 0 for cell, value in values.items()})


def add_up_points(points_rows, labels, case):
    """Read the printed points table for `case`, as a person would."""
    total = 0
    for name, (heading, variable) in labels.items():
        rows = {text: int(points) for label, text, points in points_rows if label == heading}
        total += next(
            points for text, points in rows.items() if matches_row(text, case[name], variable)
        )
    return total


def matches_row(text, value, variable):
    if value is None or text == "missing":
        return value is None and text == "missing"
    if text.startswith("any") or not variable.is_numeric:
        return text.startswith("any") or text == variable.format_value(value)
    codes = {"no": "0", "yes": "1"} | {label: code for code, label in variable.labels.items()}
    bounds = [
        float(codes.get(word, word))
        for word in re.split(r" to under | to | or more|^under ", text)
        if word
    ]
    if text.startswith("under") or text.endswith("more"):
        return (value < bounds[0]) == text.startswith("under")
    return bounds[0] <= value < bounds[1] if "under" in text else bounds[0] <= value <= bounds[-1]


@pytest.fixture(scope="module")
def cares_run(open_data_root, cached_directory):
    @skip_figure_rendering()
    def populate_directory(directory):
        overrides = {"site": "cares", "data_root": open_data_root, "output_dir": directory}
        overrides |= {"models": "compact", "evaluation.resamples": 20, "explanations.cases": 4}
        run_kedro(build_run_arguments("full", REPOSITORY_ROOT / "conf", overrides))

    return PipelineRun(
        open_data_root, cached_directory("cares_compact", populate_directory), "cares"
    )


@pytest.fixture(params=["demo_run", "cares_run"])
def run(request):
    return request.getfixturevalue(request.param)


def test_bundle_needs_only_its_preoperative_inputs(demo_run):
    calculator, cases = periop.load_bundle(get_bundle_path(demo_run)), load_test_cases(demo_run)
    assert calculator.manifest.predictors.prediction_time == "before_surgery"
    assert 1 <= len(calculator.inputs) <= 10
    scores = calculator.predict(cases.drop("risk", "outcome").to_pandas())
    events = pd.DataFrame({"minute": [0], "variable": "hr", "value": 80})
    with_events = calculator.predict(cases.drop("risk", "outcome").to_pandas(), events)
    pd.testing.assert_frame_equal(with_events, scores)
    assert "reads only the table of cases" in " ".join(with_events.attrs["findings"])
    is_scored = scores["risk"].notna().to_numpy()
    assert is_scored.mean() > 0.85
    np.testing.assert_allclose(
        scores["risk"][is_scored], cases["risk"].filter(is_scored), atol=1e-7
    )


def test_imported_equation_file_gives_the_same_risks_reasons_and_alerts(run, tmp_path):
    periop.import_model(get_bundle_path(run) / "equation.yml", tmp_path / "bundle")
    expected, actual = (
        periop.score(path, run.site, run.data_root)
        for path in (get_bundle_path(run), tmp_path / "bundle")
    )
    assert expected["risk"].notna().mean() > 0.7
    np.testing.assert_allclose(actual["risk"], expected["risk"], atol=1e-12)
    columns = ["tier", "alert", "reason", "warnings"]
    pd.testing.assert_frame_equal(actual[columns], expected[columns])
    assert ("SIMULATED" in actual["model_warnings"][0]) == (run.site == "inspire")


def test_printed_tables_reproduce_the_risks(run):
    cases = load_test_cases(run)
    names = cases.columns[1:-2]
    cells = {name: f"{chr(65 + index)}1" for index, name in enumerate(names)}
    formula = convert_to_formula(read_report_table(run, "compact_equation"), cells)
    for case in cases[:: len(cases) // 150 + 1].to_dicts():
        risk = evaluate_formula(formula, {cell: case[name] for name, cell in cells.items()})
        assert risk == pytest.approx(case["risk"], abs=1e-5)

    variables = periop.load_bundle(get_bundle_path(run)).manifest.predictors.variables
    labels = {
        n: (", ".join(filter(None, [variables[n].label, variables[n].unit])), variables[n])
        for n in names
    }
    rows = read_report_table(run, "compact_points")
    has_missing_row = {
        n: [heading, "missing"] in [r[:2] for r in rows] for n, (heading, _) in labels.items()
    }
    cases = cases.drop_nulls([name for name in names if not has_missing_row[name]])
    cases = pl.concat([cases.filter(outcome=1), cases.filter(outcome=0).head(2000)])
    totals = [add_up_points(rows, labels, case) for case in cases.to_dicts()]
    look_up = dict(read_report_table(run, "compact_points_risk"))
    ratios = [
        float(look_up[str(total)].rstrip("%")) / 100 / risk
        for total, risk in zip(totals, cases["risk"], strict=True)
        if str(total) in look_up and risk > 0.001
    ]
    assert np.median(ratios) == pytest.approx(1, abs=0.15)
    assert np.abs(np.log(ratios)).max() < 0.9
    if run.site == "cares":
        auroc = roc_auc_score(cases["outcome"], cases["risk"])
        assert roc_auc_score(cases["outcome"], totals) > auroc - 0.005


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_libreoffice_computes_the_printed_equation(cares_run, tmp_path):
    cases, rows = (
        load_test_cases(cares_run).sort("risk")[::-90],
        read_report_table(cares_run, "compact_equation"),
    )
    names = cases.columns[1:-2]
    with xlsxwriter.Workbook(tmp_path / "risks.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for row, values in enumerate(cases.select(names).rows()):
            cells = {name: f"{chr(65 + index)}{row + 1}" for index, name in enumerate(names)}
            sheet.write_row(row, 0, values)
            sheet.write_formula(row, len(names), convert_to_formula(rows, cells), None, "")
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "csv", "risks.xlsx"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    actual = pd.read_csv(tmp_path / "risks.csv", header=None).iloc[:, -1]
    np.testing.assert_allclose(actual, cases["risk"], atol=1e-5)
