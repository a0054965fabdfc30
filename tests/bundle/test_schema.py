import inspect
import json
import subprocess
import sys
from dataclasses import is_dataclass, make_dataclass, replace
from typing import get_args

import pytest
from pydantic import BaseModel

from periop import PeriopError
from periop.bundle.bundle import Bundle
from periop.bundle.manifest import Manifest
from periop.bundle.record_codec import RecordReader, get_field_types
from periop.bundle.schema import get_class_schema, load_schema, translate_weight_key
from periop.models.base import Model
from periop.models.neural.base import FoldEnsemble, NetworkModel
from periop.models.neural.bert_dnn import BertDnnHead, BertDnnHeadNetwork
from periop.models.neural.gru_d import GruDNetwork
from periop.models.neural.lstm import LstmNetwork
from periop.models.neural.prime_moe import PrimeMoeNetwork
from periop.models.registry import MODELS, get_model_class
from periop.models.risk_model import RiskModel
from periop.models.tabular import random_forest
from periop.preprocessing.preprocessor import FeatureSchema
from tests.bundle.format_1_fixtures import MODEL_FIXTURE_DIRECTORY, load_fixture_bundle, read_files
from tests.models.cohort_factories import FAST_PARAMETERS

MODEL_CLASSES = [
    get_model_class(name) for name in (*MODELS, "equation", "sklearn_linear", "sklearn_trees")
]
NETWORK_CLASSES = [BertDnnHead, *(c for c in MODEL_CLASSES if issubclass(c, NetworkModel))]


def find_record_classes(type_hint):
    if isinstance(type_hint, type) and (
        is_dataclass(type_hint) or issubclass(type_hint, BaseModel)
    ):
        return {type_hint}.union(*map(find_record_classes, get_field_types(type_hint).values()))
    return set().union(*map(find_record_classes, get_args(type_hint)))


def replace_model(bundle, model):
    return replace(bundle, risk_model=replace(bundle.risk_model, model=model))


def test_schema_lists_exactly_the_reachable_classes_and_their_fields():
    classes = set().union(*map(find_record_classes, [Manifest, RiskModel, *MODEL_CLASSES]))
    for record_class in classes:
        listed = get_class_schema(record_class).keys.values()
        assert sorted(listed) == sorted(get_field_types(record_class)), record_class
    expected = {name for name, schema in load_schema().items() if schema.class_path}
    assert {get_class_schema(record_class).name for record_class in classes} == expected


@pytest.mark.parametrize("network_class", NETWORK_CLASSES)
def test_schema_lists_network_arguments_and_layers(network_class):
    schema = get_class_schema(network_class)
    feature_schema = FeatureSchema(("age",), ("diagnosis",), ("hr",), ("hr", "hr", "elapsed_time"))
    config = network_class.build_config(feature_schema, FAST_PARAMETERS.networks)
    assert set(load_schema()[schema.dictionaries["shape"]].keys.values()) == set(config)
    layers = schema.network["weights"]
    for key in FoldEnsemble([network_class.build_network(config)]).state_dict():
        stored_key = translate_weight_key(key, layers, to_stored=True)
        assert translate_weight_key(stored_key, layers, to_stored=False) == key


@pytest.mark.parametrize(
    ("record_name", "module_class"),
    [
        ("prime_moe_arguments", PrimeMoeNetwork),
        ("lstm_arguments", LstmNetwork),
        ("gru_d_arguments", GruDNetwork),
        ("bert_dnn_head_arguments", BertDnnHeadNetwork),
    ],
)
def test_schema_lists_every_network_constructor_argument(record_name, module_class):
    expected = set(inspect.signature(module_class).parameters)
    assert set(load_schema()[record_name].keys.values()) == expected


@pytest.mark.parametrize("name", ["xgboost", "random_forest", "catboost", "svm", "mlp"])
def test_schema_lists_tabular_options(name):
    options = load_schema()[load_schema()[name].dictionaries["options"]]
    assert set(options.keys.values()) == set(
        get_model_class(name).list_candidates(FAST_PARAMETERS.tabular)[0]
    )


def install_forest_class(monkeypatch, attributes):
    """Replace `RandomForestModel` with a class of the fields `attributes`; return an instance."""
    name = random_forest.RandomForestModel.__name__
    field_types = [(key, type(value)) for key, value in attributes.items()]
    new_class = make_dataclass(name, field_types, bases=(Model,))
    new_class.__module__, new_class.__abstractmethods__ = random_forest.__name__, frozenset()
    monkeypatch.setattr(random_forest, name, new_class)
    return new_class(**attributes)


def test_renaming_an_attribute_changes_no_stored_byte(tmp_path, monkeypatch):
    bundle = load_fixture_bundle("random_forest")
    bundle.save(tmp_path / "before")
    keys, model = load_schema()["random_forest"].keys, bundle.risk_model.model
    attributes, old_name = dict(vars(model)), keys["death_share"]
    attributes["renamed"] = attributes.pop(old_name)
    renamed = install_forest_class(monkeypatch, attributes)
    monkeypatch.setitem(keys, "death_share", "renamed")

    replace_model(bundle, renamed).save(tmp_path / "after")
    assert read_files(tmp_path / "after") == read_files(tmp_path / "before")
    loaded = load_fixture_bundle("random_forest").risk_model.model
    assert loaded.renamed.tolist() == getattr(model, old_name).tolist()


def test_renaming_layers_and_arguments_changes_no_stored_byte(tmp_path, monkeypatch):
    load_fixture_bundle("prime_moe").save(tmp_path / "before")
    for record_name, key, python_name in [
        ("fold_ensemble_layers", "members", "folds"),
        ("prime_moe_layers", "curves", "branch"),
        ("additive_branch_layers", "intercept", "bias"),  # also a name in torch_layers
        ("prime_moe_arguments", "experts", "expert_count"),
    ]:
        monkeypatch.setitem(load_schema()[record_name].keys, key, python_name)
    bundle = load_fixture_bundle("prime_moe")
    assert "folds.1.branch.bias" in bundle.risk_model.model.weights
    assert bundle.risk_model.model.config["expert_count"] == 2
    bundle.save(tmp_path / "after")
    assert read_files(tmp_path / "after") == read_files(tmp_path / "before")


def test_saving_an_unlisted_attribute_fails(tmp_path, monkeypatch):
    bundle = load_fixture_bundle("random_forest")
    model = bundle.risk_model.model
    extended = install_forest_class(monkeypatch, vars(model) | {"extra": 1})
    with pytest.raises(PeriopError, match=r"'random_forest'.*unlisted keys \['extra'\]"):
        replace_model(bundle, extended).save(tmp_path / "bundle")
    assert list(tmp_path.iterdir()) == []


def test_saving_an_unlisted_class_argument_or_layer_fails(tmp_path):
    bundle = load_fixture_bundle("lstm")
    model = bundle.risk_model.model
    array = next(iter(model.weights.values()))
    for changes, message in [
        ({"best_epoch": make_dataclass("Unlisted", [])()}, "cannot hold .*Unlisted"),
        ({"config": model.config | {"depth": 2}}, r"unlisted keys \['depth'\]"),
        ({"weights": {"members.0.sequence.gate.weight": array}}, "does not list 'gate'"),
    ]:
        with pytest.raises(PeriopError, match=message):
            replace_model(bundle, replace(model, **changes)).save(tmp_path / "bundle")


def test_missing_stored_key_is_refused(tmp_path):
    load_fixture_bundle("logistic").save(tmp_path / "bundle")
    stored = json.loads((tmp_path / "bundle" / "manifest.json").read_bytes())
    del stored["predictors"]["feature_constants"]
    with pytest.raises(ValueError, match=r"'predictors' has missing keys \['feature_constants'\]"):
        RecordReader(tmp_path, 2).decode_record(Manifest, stored)


def test_tabular_bundle_imports_no_unused_library(tmp_path):
    code = (
        "import pathlib, sys, periop;"
        "periop.load_bundle(sys.argv[1]);"
        "from periop.bundle.bundle import Bundle;"
        "Bundle.load(pathlib.Path(sys.argv[1])).save(pathlib.Path(sys.argv[2]));"
        "print({'torch', 'xgboost', 'sklearn', 'transformers', 'kedro'} & set(sys.modules))"
    )
    command = [
        sys.executable,
        "-c",
        code,
        MODEL_FIXTURE_DIRECTORY / "additive.zip",
        tmp_path / "copy",
    ]
    assert subprocess.check_output(command, text=True).strip() == "set()"
    assert Bundle.load(tmp_path / "copy").manifest.model == "additive"
