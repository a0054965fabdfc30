"""Seeded predictions and cohorts, for the tests and the benchmarks."""

from datetime import date, timedelta

import numpy as np
import polars as pl
from scipy.special import expit

from periop.core.parameters import load_parameters
from periop.evaluation.evaluator import evaluate_study
from periop.evaluation.study_outputs import StudyPredictions
from periop.features.predictors import Predictors
from periop.models.folds import FINAL_FOLD
from periop.models.thresholds import select_thresholds
from periop.schema.cohort import Cohort, SiteMetadata
from periop.schema.dictionary import load_dictionary
from periop.schema.variables import Variable

MODEL_NAMES = ("prime_moe", "lstm", "xgboost", "logistic", "random_forest", "asa", "ensemble")


def simulate_predictions(case_count, seed=0, mean_log_odds=-2.5):
    """Return outcomes, their true risks, and patient keys with two cases each on average."""
    rng = np.random.default_rng(seed)
    patient_keys = rng.integers(0, max(case_count // 2, 1), case_count)
    risk = expit(
        mean_log_odds + rng.normal(0, 1, case_count)[patient_keys] + rng.normal(0, 1, case_count)
    )
    return (rng.random(case_count) < risk).astype(np.int8), risk, patient_keys


def make_reference_predictions():
    """Return deterministic outcomes and two tied risks, as passed to the reference libraries."""
    index = np.arange(400)
    first = np.round((index * 37 % 101 / 101) ** 3, 2)
    second = np.round((first + index * 53 % 89 / 89) / 2, 1)
    return (index * 71 % 97 / 97 < first).astype(int), first, second


def make_cohort(cases, events=None, name="here", comparators=None, availability=None):
    """Build a cohort from the columns `cases`, and `events` as (case, minute, name, value)."""
    cases = pl.DataFrame(cases).with_columns(pl.selectors.numeric().cast(pl.Float64))
    variables = {
        column: Variable(
            label=column,
            kind="measurement" if dtype.is_numeric() else "category",
            known=(availability or {}).get(column, "before"),
        )
        for column, dtype in cases.schema.items()
        if column not in ("case_id", "patient_id", "outcome", "operation_date")
    }
    series = sorted({event[2] for event in events or []})
    variables |= {
        series_name: Variable(label=series_name, kind="amount", known="during", series=True)
        for series_name in series
    }
    columns = {
        "case_index": pl.UInt32,
        "minute": pl.Float32,
        "variable": pl.Enum(series),
        "value": pl.Float32,
    }
    default_dtypes = {"exclusion": pl.String, "surgical_site": pl.String, "operation_date": pl.Date}
    return Cohort(
        site=SiteMetadata(
            name=name,
            title=name,
            outcome="in_hospital",
            outcome_definition="",
            comparators=comparators or {},
        ),
        variables=variables,
        cases=cases.with_row_index("case_index").with_columns(
            pl.lit(None, default_dtype).alias(column)
            for column, default_dtype in default_dtypes.items()
            if column not in cases
        ),
        events=pl.LazyFrame(events or [], schema=columns, orient="row"),
        flow=pl.DataFrame(),
        findings=pl.DataFrame(),
    )


def simulate_site(name, case_count, seed, mean_log_odds):
    outcome, risk, patient_keys = simulate_predictions(case_count, seed, mean_log_odds)
    rng = np.random.default_rng([seed, 1])
    columns = {
        "case_id": [f"{name}{i:07}" for i in range(case_count)],
        "patient_id": patient_keys.astype(str),
        "outcome": outcome,
        "age": rng.integers(18, 95, case_count),
        "sex": rng.choice(["female", "male"], case_count),
        "asa": rng.choice([1, 2, 3, 4, 6], case_count, p=[0.3, 0.4, 0.2, 0.09, 0.01]),
        "emergency": rng.random(case_count).round(),
        "ethnicity": rng.choice(["a", "b", "c", "rare"], case_count, p=[0.4, 0.3, 0.297, 0.003]),
        "surgical_site": rng.choice(load_dictionary()["surgical_site"].categories, case_count),
        "duration_minutes": rng.integers(15, 200, case_count),
        "operation_date": [date(2020, 1, 1) + timedelta(i % 700) for i in range(case_count)],
        "comparator_own": pl.Series(risk.round(2)).scatter(range(0, case_count, 4), None),
    }
    return make_cohort(columns, name=name, comparators={"own": "Our own score"}), risk


class SyntheticStudy:
    """Models of site A, with two repeats of cross-validation there and external scores at B."""

    def __init__(self, case_count, model_names=MODEL_NAMES[:2], mean_log_odds=-2.5, **evaluation):
        self.parameters = load_parameters(evaluation=evaluation)
        rng = np.random.default_rng(5)
        self.cohorts, tables, threshold_rows = {}, [], []
        for seed, (site, repeats) in enumerate({"A": 2, "B": 1}.items()):
            self.cohorts[site], true_risk = simulate_site(site, case_count, seed, mean_log_odds)
            rows = self.cohorts[site].cases.select(
                "case_id",
                "patient_id",
                pl.col("outcome").cast(pl.Int8),
                train_site=pl.lit("A"),
                test_site=pl.lit(site),
                fold=pl.col("patient_id").cast(int) % 3 + 1 if site == "A" else FINAL_FOLD,
            )
            for noise, model in enumerate(model_names):
                for repeat in range(1, repeats + 1):
                    # Site B's odds are overstated by a factor of e.
                    score = np.log(true_risk / (1 - true_risk)) + rng.normal(
                        seed, 0.1 + noise / 2, case_count
                    )
                    scores = {"risk": expit(score), "raw_score": expit(2 * score + 3)}
                    tables.append(rows.with_columns(model=pl.lit(model), repeat=repeat, **scores))
        for model in model_names:
            for fold in range(4):
                outcome, risk, _ = simulate_predictions(
                    2000, seed=10 + fold, mean_log_odds=mean_log_odds
                )
                keys = {"train_site": "A", "model": model, "fold": fold}
                thresholds = select_thresholds(outcome, risk, self.parameters.thresholds)
                threshold_rows += [keys | threshold.model_dump() for threshold in thresholds]
        held_out = pl.concat(tables, how="vertical_relaxed")
        scenarios = [
            held_out.filter(repeat=1)
            .with_columns(
                pl.col("risk") * (1 - rng.random(2 * case_count * len(model_names)) / 2),
                scenario=pl.lit(scenario),
                lead_minutes=pl.lit(minutes, pl.Float64),
            )
            .reverse()
            for scenario, minutes in [("lead_time", 30), ("without_labs", None)]
        ]
        self.predictions = StudyPredictions(
            held_out, pl.concat(scenarios), pl.DataFrame(threshold_rows)
        )
        site_a = self.cohorts["A"].cases
        first_weight = rng.random(case_count) * 0.8 + 0.2 * (site_a["asa"] >= 3).to_numpy()
        self.routing_weights = pl.concat(
            site_a.select("case_id", expert=expert, weight=weight)
            for expert, weight in [(1, first_weight), (2, 1 - first_weight)]
        )

    def run_evaluation(self, developments=()):
        predictors = Predictors(
            prediction_time="end_of_surgery",
            step_minutes=5,
            variables={name: self.cohorts["A"].variables[name] for name in ("age", "sex")},
            left_out={},
        )
        settings = self.parameters.thresholds, self.parameters.evaluation
        routing = {"A": self.routing_weights}
        return evaluate_study(
            self.predictions, self.cohorts, predictors, routing, *settings, 1, developments
        )
