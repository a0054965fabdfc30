import gc
import os
from copy import deepcopy
from functools import cache
from secrets import token_hex

import pytest
import yaml
from filelock import FileLock
from omegaconf import grammar_parser

from tests.pipeline_runs import GC_THRESHOLD, REPOSITORY_ROOT, PipelineRun, wait_for_exit_code
from tests.text_encoder import tiny_encoder  # noqa: F401

# Test data are too small to gain from threads, and parallel workers would fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(GC_THRESHOLD)


def pytest_configure(config):
    # Kedro 1.7 itself reads `model_fields` from an instance; users do not see this warning.
    config.addinivalue_line("filterwarnings", "ignore::DeprecationWarning:kedro.validation.utils")
    # The package silences this too, but pytest restores the filters after each test.
    config.addinivalue_line("filterwarnings", "ignore:One or more dataset names contain")


def pytest_collection_modifyitems(items):
    """Put first the files that need a cached run, so that one worker gets them at the start.

    The other worker then has independent tests, and does not wait for the run's lock.
    """
    paths = {item.path for item in items if "cached_directory" in item.fixturenames}
    items.sort(key=lambda item: item.path not in paths)


def pytest_collection_finish():
    # A full collection, such as Streamlit's after each script run, then skips the libraries.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def cache_configuration_parsing():
    """Let OmegaConf parse each distinct file content once. Every run reads the same defaults."""
    load, documents_by_text = yaml.load, {}

    def load_with_cache(stream, Loader):
        if isinstance(stream, str) or not Loader.__module__.startswith("omegaconf"):
            return load(stream, Loader)
        text = stream.read()
        if text not in documents_by_text:
            stream.seek(0)
            documents_by_text[text] = load(stream, Loader)
        return deepcopy(documents_by_text[text])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(yaml, "load", load_with_cache)
        parse_with_cache = cache(grammar_parser.parse)  # of each distinct interpolation
        for module_name in ("omegaconf._utils", "omegaconf.base"):
            patch.setattr(f"{module_name}.parse", parse_with_cache)
        yield


@pytest.fixture(scope="session")
def open_data_root():
    """The directory of open cohorts, which is not part of the repository."""
    directory = REPOSITORY_ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip(f"the open cohorts are not in {directory}")
    return directory


@pytest.fixture
def postgresql_url():
    """The URL of an empty schema on the server that .ci/postgresql.sh starts."""
    if not (server_url := os.environ.get("PERIOP_TEST_POSTGRESQL_URL")):
        pytest.skip("PERIOP_TEST_POSTGRESQL_URL names no PostgreSQL server; .ci/run starts one")
    from tests.relational_site import execute_sql

    schema = f"test_{token_hex(8)}"
    execute_sql(server_url, f"CREATE SCHEMA {schema}")
    yield f"{server_url}?options=-csearch_path%3D{schema}"
    execute_sql(server_url, f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """The URL of an empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'records.db'}"
    return request.getfixturevalue("postgresql_url")


@pytest.fixture(scope="session")
def cached_directory(tmp_path_factory):
    """`cached_directory(name, populate)` is a directory filled once for all xdist workers."""
    base = tmp_path_factory.getbasetemp()
    shared_root = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def get_directory(name, populate):
        directory, finished_marker = shared_root / name, shared_root / f"{name}.finished"
        with FileLock(shared_root / f"{name}.lock"):
            if not finished_marker.exists():
                directory.mkdir(exist_ok=True)
                populate(directory)
                finished_marker.touch()
        return directory

    return get_directory


@pytest.fixture(scope="session")
def demo_run(cached_directory):
    """A finished holdout run of `full` with every default model. Tests must not change it."""

    def create_demo_run(directory):
        return PipelineRun(directory / "raw", directory / "out")

    def populate_directory(directory):
        from periop.simulation.hospitals import write_hospital

        write_hospital("inspire", directory / "raw" / "inspire", 1500, 0)
        create_demo_run(directory).run_as_subprocess(pipeline_option="--pipeline")

    return create_demo_run(cached_directory("demo_run", populate_directory))


@pytest.fixture(scope="session")
def flat_site_run(cached_directory):
    """The same for `generate_flat_site()`, which has a fixed test set and no simulated marker."""
    from tests.flat_site import create_run, generate_flat_site

    def populate_directory(directory):
        run = generate_flat_site().write_files(directory)
        assert wait_for_exit_code(run.start_forked_process()) == 0, run.log_text

    return create_run(cached_directory("flat_site_run", populate_directory))
