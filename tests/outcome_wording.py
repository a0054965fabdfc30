"""A site's metadata for an outcome other than death, and a search for words of death."""

import re
from dataclasses import replace

from matplotlib.figure import Figure
from matplotlib.text import Text

from periop.bundle.bundle import Bundle
from tests.pipeline_runs import create_blank_images

MARKUP_OUTCOME_LABEL = "ICU *stay* <b id=marked>$^$</b>"
ICU_OUTCOME_FIELDS = {
    "outcome": "icu_stay",
    "outcome_label": MARKUP_OUTCOME_LABEL,
    "outcome_is_death": False,
    "uses_sign_priors": False,
    "outcome_definition": "A stay in intensive care.",
}


def replace_site_fields(cohort, fields=ICU_OUTCOME_FIELDS):
    return replace(cohort, site=cohort.site.model_copy(update=fields))


def save_icu_bundle(source_path, output_path):
    """Save the bundle at `source_path` to `output_path`, with the outcome's metadata replaced."""
    bundle = Bundle.load(source_path)
    site = bundle.manifest.site.model_copy(update=ICU_OUTCOME_FIELDS)
    Bundle(bundle.manifest.model_copy(update={"site": site}), bundle.risk_model).save(output_path)
    return output_path


def find_death_words(text):
    """Return each word of death in `text`, with its context."""
    pattern = r".{0,40}(?:death|\bdie[ds]?\b|dead|mortal|fatal|surviv).{0,40}"
    return re.findall(pattern, text, re.IGNORECASE)


def draw_chart(chart):
    figure = Figure()
    chart.draw(figure)
    return figure


def capture_figure_texts(monkeypatch):
    """Collect the text of each figure in place of rasterizing it, which is slow."""
    texts = []

    def collect_texts(figure):
        texts.extend(text.get_text() for text in figure.findobj(Text))
        return create_blank_images()

    monkeypatch.setattr("periop.reporting.chart_rendering.render_figure", collect_texts)
    return texts


def read_report_text(directory):
    paths = [directory / "report.html", *directory.rglob("*.csv")]
    return "\n".join(path.read_text("utf-8") for path in paths)
