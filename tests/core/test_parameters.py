"""Loading, overriding and validating the parameters."""

import pytest
import yaml
from pydantic import ValidationError

from periop.core.errors import PeriopError
from periop.core.parameters import Parameters, get_default_conf_directory, load_parameters


def test_parameters_file_defines_every_default():
    values = yaml.safe_load((get_default_conf_directory() / "parameters.yml").read_bytes())
    assert Parameters.parse_config(values, "the file") == load_parameters()
    assert all(field.is_required() for field in Parameters.model_fields.values())


def test_override_preserves_sibling_keys_and_result_is_frozen():
    parameters = load_parameters(split={"folds": 3})
    assert parameters.split == load_parameters().split.model_copy(update={"folds": 3})
    with pytest.raises(ValidationError, match="frozen"):
        parameters.split.folds = 4


@pytest.mark.parametrize("raw_value", ["15+60", " 15 + 60", [15, 60], ("15", "60.0")])
def test_list_accepts_plus_separator(raw_value):
    parameters = load_parameters(evaluation={"lead_minutes": raw_value})
    assert parameters.evaluation.lead_minutes == (15, 60)


def test_strings_scalars_and_empty_values_are_coerced_to_tuples():
    assert load_parameters(models="xgboost + asa").models == ("xgboost", "asa")
    assert load_parameters(evaluation={"lead_minutes": 15}).evaluation.lead_minutes == (15,)
    for empty in ([], "", None):
        assert load_parameters(evaluation={"lead_minutes": empty}).evaluation.lead_minutes == ()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"sede": 1}, "top level: unknown key 'sede'. Did you mean 'seed'?"),
        ({"split": {"fold": 3}}, "split: unknown key 'fold'. Did you mean 'folds'?"),
        ({"cohort": {"eligibility": {"minage": 3}}}, "Did you mean 'min_age'?"),
        ({"seed": -1}, "seed: Input should be greater than or equal to 0, not -1"),
        ({"device": "gpu"}, "device: Input should be 'auto', 'cpu' or 'cuda', not 'gpu'"),
        ({"compute": {"threads": 0}}, "compute.threads: Input should be 'auto', not 0; or "),
        ({"split": {"test_share": 0.6, "validation_share": 0.4}}, "no patients for training"),
        ({"thresholds": {"tiers": "0.05+0.01"}}, "increasing order"),
        ({"thresholds": {"alert_rule": "sensitivity_85"}}, "no alert_rule 'sensitivity_85'"),
        ({"networks": {"learning_rate": float("nan")}}, "networks.learning_rate"),
        ({"models": []}, "models"),
    ],
)
def test_validation_error_names_key(overrides, message):
    with pytest.raises(PeriopError, match=r"conf/parameters\.yml") as error:
        load_parameters(**overrides)
    assert message in str(error.value)


def test_all_validation_errors_are_listed():
    with pytest.raises(PeriopError, match=r"(?s)seed.*split\.folds"):
        load_parameters(seed="one", split={"folds": 1})
