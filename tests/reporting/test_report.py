import re
from dataclasses import replace
from xml.etree import ElementTree
from zipfile import ZipFile

import polars as pl
import pytest
from PIL import Image

from periop.core.parameters import load_parameters
from periop.evaluation.results import Evaluation
from periop.features.predictors import resolve_predictors
from periop.harmonization.cohort import read_cohort
from periop.reporting import html_writer
from periop.reporting.blocks import Section
from periop.reporting.context import ReportContext
from periop.reporting.report import write_study_report
from periop.reporting.section_order import SECTION_MODULES
from periop.reporting.sections import checklist, cohort, data_quality, discrimination, explanations
from periop.schema.mapping import load_mapping
from periop.sources.files import locate_files
from tests.browser import open_page
from tests.reporting.factories import (
    MARKUP_CATEGORY,
    MARKUP_MODEL_LABEL,
    MARKUP_SITE_TITLE,
    get_tables_by_name,
    make_report_arguments,
)
from tests.reporting.word_files import read_word_text
from tests.site_files import get_prediction_time


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    write_study_report(directory, **make_report_arguments(sites=("A", "B"), simulated=True))
    return directory


def read_svg_text(path):
    return "\n".join(ElementTree.parse(path).getroot().itertext())


def test_page_makes_no_requests_and_escapes_labels(report_directory):
    url = (report_directory / "report.html").as_uri()
    with open_page(url) as (page, requests):
        page.evaluate("document.querySelectorAll('details').forEach(node => node.open = true)")
        text = page.inner_text("body")
        assert requests == [url]
        assert page.locator("#marked, script, [href^=http], [src^=http]").count() == 0
        assert all(
            name in text for name in (MARKUP_SITE_TITLE, MARKUP_MODEL_LABEL, MARKUP_CATEGORY)
        )
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) > 8
        assert all(widths)
        for link in page.evaluate("[...document.links].map(a => a.getAttribute('href'))"):
            assert page.locator(link).count() if "#" in link else (report_directory / link).exists()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.evaluate(
            "document.querySelectorAll('.file, #provenance').forEach(node => node.remove())"
        )
        assert re.findall(r"\b[a-z]+_[a-z]\w*|\bnan\b", page.inner_text("body")) == []


def test_manuscript_has_the_reports_figures_and_no_single_case(report_directory):
    def read_images(directory):
        return {path.read_bytes() for path in directory.glob("*.png")}

    path = report_directory / "manuscript/manuscript.docx"
    with ZipFile(path) as archive:
        embedded = {archive.read(name) for name in archive.namelist() if "media/" in name}
    assert len(embedded) > 8
    assert embedded == read_images(report_directory / "manuscript/figures")
    assert embedded < read_images(report_directory / "figures")
    text = read_word_text(path)
    assert all(name in text for name in (MARKUP_SITE_TITLE, MARKUP_MODEL_LABEL, MARKUP_CATEGORY))


def test_labels_are_escaped_in_figures_and_tables(report_directory):
    assert MARKUP_MODEL_LABEL in read_svg_text(report_directory / "figures/calibration_a_at_a.svg")
    assert MARKUP_CATEGORY in read_svg_text(report_directory / "figures/subgroups_a_at_a.svg")
    assert f"'{MARKUP_CATEGORY}" in (report_directory / "tables/characteristics_a.csv").read_text(
        "utf-8"
    )


def test_simulated_outputs_carry_notice(report_directory):
    figures = list(report_directory.glob("*/*.svg"))
    tables = list(report_directory.glob("tables/*.csv"))
    assert figures
    assert tables
    assert all(html_writer.SIMULATED_DATA_NOTICE in read_svg_text(figure) for figure in figures)
    assert all(html_writer.SIMULATED_DATA_NOTICE in table.read_text("utf-8") for table in tables)
    assert "single_cases/" in (report_directory / "report.html").read_text("utf-8")


def test_png_figures_are_300_dpi_and_not_clipped(report_directory):
    for figure in report_directory.glob("*/*.svg"):
        with Image.open(figure.with_suffix(".png")) as image:
            assert round(image.info["dpi"][0]) == 300
            left, top, right, bottom = (
                image.convert("L").point(lambda intensity: intensity < 250).getbbox()
            )
            assert min(left, top, image.width - right, image.height - bottom) > 0, figure.name


def test_outputs_contain_no_ids(report_directory):
    for path in report_directory.rglob("*"):
        if path.suffix in (".html", ".csv", ".svg", ".tex"):
            text = re.sub(r"base64,[^\"]*", "", path.read_text("utf-8"))
            assert not re.search(r"\b[AB]000\d{4}\b", text)


@pytest.mark.parametrize("show_single_cases", [False, True])
def test_real_single_case_requires_show_single_cases(tmp_path, monkeypatch, show_single_cases):
    monkeypatch.setattr("periop.reporting.section_order.SECTION_MODULES", [explanations])
    write_study_report(tmp_path, **make_report_arguments(show_single_cases=show_single_cases))
    html = (tmp_path / "report.html").read_text("utf-8")
    assert ("One operation explained" in html) == show_single_cases
    assert "imulated" not in re.sub(r"(?s)<style>.*</style>", "", html)
    assert (tmp_path / "single_cases/explained_case.png").exists()
    assert not list(tmp_path.glob("figures/explained*"))


def test_report_is_deterministic(tmp_path, monkeypatch):
    monkeypatch.setattr("periop.reporting.section_order.SECTION_MODULES", [cohort, discrimination])
    contents = []
    for directory in (tmp_path / "first", tmp_path / "second"):
        write_study_report(directory, **make_report_arguments())
        contents.append({path.name: path.read_bytes() for path in directory.rglob("*.*")})
    assert contents[0] == contents[1]


def test_external_validation_without_training_site():
    context = ReportContext(**make_report_arguments(sites=("B",)))
    sections = {
        section.anchor: section
        for section in (module.build_section(context) for module in SECTION_MODULES)
    }
    assert "poorly calibrated" in sections["verdict"].blocks[0].headline
    assert "recalibration" in get_tables_by_name(sections["sites"])
    assert not sections["sample-size"].visible_blocks
    assert not sections["explanations"].visible_blocks


def test_open_cohort_tables_contain_no_raw_names(open_data_root):
    for site in ("vitaldb", "cares", "physionet2012"):
        parameters = load_parameters()
        site_cohort = read_cohort(
            locate_files(load_mapping(site), open_data_root), "auto", parameters.cohort
        )
        predictors = resolve_predictors(
            [site_cohort], get_prediction_time(site_cohort), parameters.predictors
        )
        context = ReportContext(Evaluation(), parameters, {}, predictors, {site: site_cohort})
        tables = get_tables_by_name(cohort.build_section(context)) | get_tables_by_name(
            data_quality.build_section(context)
        )
        assert tables["characteristics"].rows[0][2] == f"{len(site_cohort.study_cases):,}"
        tables.pop("data_findings", None)  # contains the site's file names
        assert not [
            cell for table in tables.values() for row in table.rows for cell in row if "_" in cell
        ]


def test_characteristics_match_cases():
    arguments = make_report_arguments()
    cases = arguments["cohorts"]["A"].cases.to_pandas()
    table = get_tables_by_name(cohort.build_section(ReportContext(**arguments)))["characteristics"]
    cells = {row[1]: dict(zip(table.header, row, strict=True)) for row in table.rows}
    event_cases = cases[cases.outcome == 1]
    female_count = (event_cases.sex == "female").sum()
    assert cells["Female"]["Died"] == f"{female_count} ({female_count / len(event_cases):.1%})"
    quartiles = cases.age.quantile([0.5, 0.25, 0.75])
    assert cells["Age"]["All"] == "{:g} ({:g} to {:g})".format(*quartiles.round(1))


def test_characteristics_have_column_per_split():
    arguments = make_report_arguments()
    development = arguments["developments"]["A"]
    split_by_fold = {"fold 1": "training", "fold 2": "training", "fold 3": "test"}
    assignment = development.split_assignment.with_columns(pl.col("part").replace(split_by_fold))
    arguments["developments"]["A"] = replace(
        development, design="holdout", split_assignment=assignment
    )
    table = get_tables_by_name(cohort.build_section(ReportContext(**arguments)))["characteristics"]
    sizes = dict(zip(table.header, table.rows[0], strict=True))
    assert sizes["Test"] == str(len(assignment.filter(part="test")))
    assert "Validation" not in sizes


def test_checklist_is_complete_and_references_visible_sections():
    context = ReportContext(**make_report_arguments(sites=("A", "B")))
    sections = [module.build_section(context) for module in SECTION_MODULES]
    rows = checklist.build_section(context, sections).blocks[0].rows
    assert len(rows) == 52
    assert {int(row[1].rstrip("abcdefg")) for row in rows} == set(range(1, 28))
    status = {row[1]: row[3:] for row in rows}
    assert status["12e"] == ["Methods", "Answered"]
    assert status["17"][1] == "Author only"
    empty_sections = [Section(section.anchor, section.title, "", []) for section in sections]
    assert {row[4] for row in checklist.build_section(context, empty_sections).blocks[0].rows} == {
        "Author only"
    }
