"""Where a run's results hold the overview page and each outcome. This imports no library."""

MANUSCRIPT_DIRECTORY = "manuscript"
OVERVIEW_FILENAME = "overview.html"


def get_outcome_directory(index: int, outcome_name: str) -> str:
    """Return the relative path of the results of `outcome_name`, at `index` in `cohort.outcome`."""
    return f"outcomes/{outcome_name}" if index else "."
