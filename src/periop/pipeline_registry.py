"""The pipelines that `kedro run --pipeline NAME` accepts."""

from importlib import import_module
from importlib.util import find_spec
from pkgutil import iter_modules

from kedro.framework import project
from kedro.pipeline import Pipeline

from periop.core.errors import PeriopError
from periop.pipelines.stages import (
    ALL_STAGES,
    RECIPROCAL_VALIDATION,
    STAGES,
    create_reciprocal_validation,
    create_stages,
)


def register_pipelines() -> dict[str, Pipeline]:
    """Return periop's pipelines and the project's own. The default runs `full` and the latter."""
    pipelines = {
        "full": create_stages(STAGES),
        "cohort": create_stages(STAGES[:2]),
        "prepare": create_stages(STAGES[:4]),
        RECIPROCAL_VALIDATION: create_reciprocal_validation(external_site_count=1),
        "ablation": create_stages([*STAGES[:4], "ablation"]),
        **{stage: create_stages([stage]) for stage in STAGES},
    }
    project_pipelines = _find_project_pipelines()
    if conflicts := sorted(pipelines.keys() & project_pipelines.keys()):
        raise PeriopError(f"periop already has the pipelines {conflicts}. Rename the project's.")
    default = Pipeline([pipelines["full"], *project_pipelines.values()])
    return {"__default__": default, **pipelines, **project_pipelines}


def _find_project_pipelines() -> dict[str, Pipeline]:
    """Find those that `kedro pipeline create` made. Kedro's own search fails on periop's names."""
    package = f"{project.PACKAGE_NAME or 'periop'}.pipelines"
    spec = find_spec(package)
    return {
        module.name: import_module(f"{package}.{module.name}").create_pipeline()
        for module in iter_modules(spec.submodule_search_locations if spec else [])
        if module.ispkg and not (package == "periop.pipelines" and module.name in ALL_STAGES)
    }
