"""Follows docs/your-own-data.md, with the page's own commands and mappings."""

import re
import shlex
import shutil
from contextlib import chdir

from typer.testing import CliRunner

from periop.cli.main import app
from tests.pipeline_runs import FAST_OVERRIDES, REPOSITORY_ROOT, run_kedro, skip_figure_rendering
from tests.site_files import load_site_cohort

PAGE_TEXT = (REPOSITORY_ROOT / "docs/your-own-data.md").read_text(encoding="utf-8")
PAGE_COMMANDS = [shlex.split(text) for text in re.findall(r"(?s)```sh\n(.*?)```", PAGE_TEXT)]
FULL_MAPPING, SINGLE_TABLE_MAPPING = re.findall(r"(?s)```yaml\n(.*?)```", PAGE_TEXT)


def invoke_cli(command):
    assert command[0] == "periop"
    return CliRunner().invoke(app, command[1:])


@skip_figure_rendering()
def test_documented_steps_produce_report(tmp_path):
    simulate, draft, check, run = PAGE_COMMANDS
    shutil.copytree(
        REPOSITORY_ROOT / "conf", tmp_path / "conf", ignore=shutil.ignore_patterns("local")
    )
    (tmp_path / "conf/local").mkdir()
    mapping = tmp_path / "conf/sites/my_hospital.yml"
    with chdir(tmp_path):
        assert invoke_cli(simulate).exit_code == invoke_cli(draft).exit_code == 0
        drafted = mapping.read_text(encoding="utf-8")
        for line in ("case_id: Episode", "entry: Into theatre", "column: Discharge method"):
            assert line in drafted
        assert "TODO" in str(invoke_cli(check).exception)
        mapping.write_text(FULL_MAPPING.replace(", unit: umol/L", ""))
        assert "wrong_unit:preop_creatinine" in str(invoke_cli(check).exception)
        mapping.write_text(FULL_MAPPING)
        assert "Nothing stands in the way" in invoke_cli(check).output
    # Kedro runs from the repository, so the directories are given explicitly.
    paths = {"data_root": tmp_path / "data/01_raw", "output_dir": tmp_path / "data"}
    extra_parameters = "".join(
        f",{k}={v}" for k, v in (paths | FAST_OVERRIDES | {"models": "logistic"}).items()
    )
    assert run[:2] == ["kedro", "run"]
    run_kedro([*run[2:-1], run[-1] + extra_parameters, "--conf-source", str(tmp_path / "conf")])
    assert "My hospital" in (tmp_path / "data/latest/report.html").read_text(encoding="utf-8")


def test_single_flat_table_is_read(tmp_path):
    (tmp_path / "registry").mkdir()
    (tmp_path / "registry/operations.csv").write_text("Age,ASA,Hb,Died\n70,3,95,yes\n40,1,140,no\n")
    (tmp_path / "registry.yml").write_text(SINGLE_TABLE_MAPPING)
    cases = load_site_cohort(tmp_path / "registry.yml", tmp_path).study_cases
    assert cases["case_id", "patient_id", "preop_hb", "outcome"].rows() == [
        ("1", "1", 9.5, 1),
        ("2", "2", 14, 0),
    ]
