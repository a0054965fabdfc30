"""Helpers that write small OMOP sites, and load them as a pipeline run does."""

from textwrap import dedent

from periop.core.parameters import load_parameters
from periop.harmonization.cohort import read_cohort
from periop.schema.mapping import load_mapping
from periop.sources.site_source import open_site_source
from tests.site_files import get_findings, write_site

MAPPING = "format: omop\nomop: {procedures: [100, 101]}\n"
HEADERS = {
    "person": "person_id,gender_concept_id,year_of_birth,month_of_birth,day_of_birth",
    "procedure_occurrence": "procedure_occurrence_id,person_id,procedure_concept_id,"
    "procedure_date,procedure_datetime,procedure_end_datetime,visit_occurrence_id",
    "visit_occurrence": "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,"
    "visit_start_datetime,visit_end_date,visit_end_datetime,discharged_to_concept_id",
    "death": "person_id,death_date,death_datetime",
    "observation_period": "person_id,observation_period_end_date",
    "measurement": "person_id,measurement_concept_id,measurement_date,measurement_datetime,"
    "value_as_number,unit_concept_id,unit_source_value,operator_concept_id,value_as_concept_id",
    "condition_occurrence": "person_id,condition_concept_id,condition_start_date,"
    "visit_occurrence_id,condition_source_value,condition_source_concept_id",
    "concept": "concept_id,concept_name,vocabulary_id,concept_code",
    "concept_ancestor": "ancestor_concept_id,descendant_concept_id",
}
_COHORT_SETTINGS = load_parameters().cohort


def write_omop_site(data_root, mapping=MAPPING, patient_count=1, **tables):
    """Write `tables`, each a list of rows under its entry of `HEADERS`, or text with a header.

    By default, patient N has operation N on 10 March 2024, from 09:00 to 11:00, in visit N from
    8 to 15 March. A table that is None is absent.
    """
    ids = range(1, patient_count + 1)
    defaults = {
        "person": [f"{n},8532,1960,3,10" for n in ids],
        "procedure_occurrence": [
            f"{n},{n},100,2024-03-10,2024-03-10 09:00:00,2024-03-10 11:00:00,{n}" for n in ids
        ],
        "visit_occurrence": [f"{n},{n},9201,2024-03-08,,2024-03-15" for n in ids],
        "death": [],
    }

    def format_table(name, rows):
        if isinstance(rows, str):
            return rows
        comma_count = HEADERS[name].count(",")
        padded_rows = [row + "," * (comma_count - row.count(",")) for row in rows]
        return "\n".join([HEADERS[name], *padded_rows]) + "\n"

    texts = {
        name: format_table(name, rows)
        for name, rows in (defaults | tables).items()
        if rows is not None
    }
    return write_site(data_root, dedent(mapping), **texts)


def load_omop_site(site, data_root, outcome="site", prediction_time="auto"):
    """Return the cohort, and the count of each finding by "check:subject"."""
    source = open_site_source(load_mapping(str(site)), data_root)
    settings = _COHORT_SETTINGS.model_copy(update={"outcome": (outcome,)})
    cohort = read_cohort(source, prediction_time, settings)
    return cohort, {name: count for name, (_, count) in get_findings(cohort).items()}


def write_and_load_omop_site(data_root, mapping=MAPPING, outcome="site", **tables):
    return load_omop_site(write_omop_site(data_root, mapping, **tables), data_root, outcome)
