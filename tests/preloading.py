"""Imported by a fork server, so that the processes that it forks skip the start-up of a run.

Nothing here may start a thread pool or read a project's settings: forks would inherit both.
"""

import gc
from importlib import import_module

from tests.pipeline_runs import GC_THRESHOLD, STAGES


def preload_run_dependencies():
    import numba

    from periop.pipelines.code_fingerprint import compute_code_fingerprint
    from periop.schema.dictionary import load_dictionary

    for module in (
        *(f"periop.pipelines.{stage}" for stage in STAGES),
        *("kedro.framework.cli.cli", "kedro.framework.cli.project", "kedro.framework.session"),
        *("kedro_datasets.pandas.parquet_dataset", "pyarrow.parquet", "periop.reporting.report"),
    ):
        import_module(module)
    load_dictionary()
    compute_code_fingerprint(*STAGES)  # caches each source file's imports, and library versions
    numba.njit(lambda: None)()  # loads Numba's registries, which a cached kernel needs too


gc.set_threshold(GC_THRESHOLD)
preload_run_dependencies()
gc.freeze()
