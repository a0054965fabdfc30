"""File, partitioned and custom datasets give the cohort of the same table as a plain file."""

from uuid import uuid4

import fsspec
import pandas as pd
import polars as pl
import pytest
from kedro.io import AbstractDataset, DataCatalog, MemoryDataset
from polars.testing import assert_frame_equal

from periop.core.errors import PeriopError
from tests.relational_site import load_dataset_cohort
from tests.site_files import write_and_load_site

MAPPING = """
cases:
  file: stays
  case_id: id
  patient_id: patient
  columns: {age: age, department: department}
outcome: {died_in_hospital: died}
"""
STAYS = pl.DataFrame(
    {
        "id": ["001", "002", "003", "004"],
        "patient": [2**53 + 1, 2**53 + 3, None, 2**53 + 5],
        "age": [50.5, None, 70, 80],
        "department": ["None", "urology", "None", None],
        "died": [0, 1, 0, 1],
        "unmapped": list("abcd"),
    }
)
CSV_TEXT = STAYS.write_csv()
PARTITIONED = {"type": "partitions.PartitionedDataset", "dataset": "pandas.CSVDataset"}


class CallbackDataset(AbstractDataset):
    def __init__(self, load_data):
        self._load_data = load_data

    def load(self):
        return self._load_data()

    def save(self, data):
        raise NotImplementedError

    def _describe(self):
        return {}


class AgeValidator:
    def validate(self, data):
        if data["age"].max() > 75:
            raise ValueError(f"Patient {data['patient'][0]} is too old.")
        return data


@pytest.fixture(scope="module")
def expected_cases(tmp_path_factory):
    return write_and_load_site(tmp_path_factory.mktemp("file"), MAPPING, stays=STAYS).cases


@pytest.fixture(params=["file", "memory"])
def root(request, tmp_path):
    """The URL of a directory with `STAYS` in each format."""
    root = str(tmp_path / "store") if request.param == "file" else f"memory:///{uuid4().hex}"
    contents = {
        "stays.csv": CSV_TEXT + ",,,,,\n",
        "semicolons.csv": STAYS.write_csv(separator=";"),
        "titled.csv": "# Exported today\n" + CSV_TEXT,
        "parts/a.csv": STAYS[:1].write_csv(),
        "parts/b.csv": STAYS[1:].write_csv(),
    }
    for name, content in contents.items():
        with fsspec.open(f"{root}/{name}", "w") as file:
            file.write(content)
    with fsspec.open(f"{root}/stays.parquet", "wb") as file:
        file.write(STAYS.write_parquet(tmp_path / "x") or (tmp_path / "x").read_bytes())
    STAYS.cast({"patient": pl.String}).write_excel(tmp_path / "x.xlsx", worksheet="Stays")
    with fsspec.open(f"{root}/stays.xlsx", "wb") as file:
        file.write((tmp_path / "x.xlsx").read_bytes())
    return root


def load_cases(directory, entry, mapping=MAPPING):
    if isinstance(entry, dict):
        catalog = DataCatalog.from_config({"raw.stays": entry})
    else:
        catalog = DataCatalog({"raw.stays": entry})
    return load_dataset_cohort(directory, catalog, mapping).cases


def test_file_datasets_retain_every_value(tmp_path, root, expected_cases):
    for type_name, file_name, load_args in [
        ("pandas.CSVDataset", "stays.csv", {}),
        ("pandas.CSVDataset", "semicolons.csv", {"sep": ";", "encoding": "cp1252"}),
        ("pandas.CSVDataset", "titled.csv", {"comment": "#", "dtype": {"age": "float64"}}),
        ("pandas.GenericDataset", "titled.csv", {"skiprows": 1}),
        ("pandas.ParquetDataset", "stays.parquet", {}),
        ("pandas.ParquetDataset", "stays.parquet", {"columns": STAYS.columns[:-1]}),
        ("pandas.ExcelDataset", "stays.xlsx", {"sheet_name": "Stays"}),
        ("pandas.ExcelDataset", "stays.xlsx", {"sheet_name": 0}),
        ("polars.CSVDataset", "stays.csv", {}),
        ("polars.EagerPolarsDataset", "titled.csv", {"skip_rows": 1}),
        ("polars.LazyPolarsDataset", "stays.csv", {}),
        ("polars.LazyPolarsDataset", "stays.parquet", {}),
    ]:
        entry = {"type": type_name, "filepath": f"{root}/{file_name}", "load_args": load_args}
        if "Generic" in type_name or "Polars" in type_name:
            entry["file_format"] = file_name.partition(".")[2]
        assert_frame_equal(load_cases(tmp_path, entry), expected_cases)
    assert_frame_equal(
        load_cases(tmp_path, PARTITIONED | {"path": f"{root}/parts"}), expected_cases
    )


def test_load_args_are_applied_or_refused(tmp_path, root):
    entry = {"type": "pandas.CSVDataset", "filepath": f"{root}/stays.csv"}
    cases = load_cases(tmp_path, entry | {"load_args": {"nrows": 2, "na_values": ["urology"]}})
    assert cases["department"].to_list() == ["none", None]
    for load_args, message in [
        ({"decimal": ","}, "cannot apply: decimal"),
        ({"sepp": ","}, "unexpected keyword argument 'sepp'"),
        ({"sep": ";"}, "has no column 'id'"),
    ]:
        with pytest.raises(PeriopError, match=message):
            load_cases(tmp_path, entry | {"load_args": load_args})
    with pytest.raises(PeriopError, match="file that does not exist"):
        load_cases(tmp_path, entry | {"filepath": f"{root}/absent.csv"})


@pytest.mark.parametrize(
    "dataset",
    [
        MemoryDataset(STAYS.to_pandas(use_pyarrow_extension_array=True)),
        CallbackDataset(STAYS.lazy),
        CallbackDataset(STAYS.to_arrow),
        CallbackDataset(lambda: STAYS.iter_slices(1)),
    ],
)
def test_any_dataset_of_frames_is_read(tmp_path, dataset, expected_cases):
    assert_frame_equal(load_cases(tmp_path, dataset), expected_cases)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (MemoryDataset({"id": 1}), "loads a dict. A table needs"),
        (CallbackDataset(lambda: [STAYS, STAYS.drop("age")]), "frames with different columns"),
        (CallbackDataset(lambda: pd.to_numeric(["Jane Doe"])), "raised ValueError, whose message"),
        ({"type": "pandas.CsvDataset"}, "'CsvDataset' not found"),
        ({"type": "pandas.CSVDataset", "path": "x"}, "unexpected keyword argument 'path'"),
    ],
)
def test_unusable_dataset_is_explained(tmp_path, entry, message):
    with pytest.raises(PeriopError, match=message) as error:
        load_cases(tmp_path, entry)
    assert "Jane" not in str(error.value)


def test_validator_of_an_entry_is_applied(tmp_path):
    STAYS.write_parquet(path := tmp_path / "stays.parquet")
    entry = {"type": "polars.EagerPolarsDataset", "filepath": str(path), "file_format": "parquet"}
    with pytest.raises(PeriopError, match="validator rejected") as error:
        load_cases(tmp_path, entry | {"validator": f"{__name__}.AgeValidator"})
    assert str(2**53 + 1) not in str(error.value)


def test_misspelt_dataset_gets_a_suggestion(tmp_path):
    with pytest.raises(PeriopError, match=r"no dataset 'raw\.stay'\. Did you mean 'raw\.stays'"):
        load_cases(tmp_path, MemoryDataset(STAYS), MAPPING.replace("stays", "stay"))
