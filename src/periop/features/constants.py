"""The constants of `build_features`. `Predictors` holds a copy, so a bundle stores its own."""

from typing import Annotated

from pydantic import Field, PositiveInt

from periop.core.configuration import FrozenModel
from periop.features.derived_variables import HYPOTENSION_MMHG, VASOACTIVE_WEIGHTS

Cutoffs = Annotated[tuple[float, ...], Field(min_length=1)]

# The statistics in the order in which the kernels of `summaries` write them.
PAPER_STATISTICS = ("minimum", "maximum", "median", "mean", "SD", "IQR", "skewness", "kurtosis")
EXTENDED_STATISTICS = (
    *("minimum", "maximum", "mean", "SD", "first", "last", "trend", "early mean"),
    *("late mean", "late minimum", "late maximum", "sum"),
    *("bins observed", "late bins observed", "minutes since observed"),
)


class FeatureConstants(FrozenModel):
    """The statistic names, cutoffs and weights that determine the values of features."""

    # Names of the summary statistics in column order, for each value of `features.summaries`.
    extended_statistics: tuple[str, ...]
    paper_statistics: tuple[str, ...]
    window_divisor: PositiveInt  # the early and late windows are 1 / window_divisor of the bins
    hypotension_mmhg: float
    vasoactive_weights: Annotated[dict[str, float], Field(min_length=1)]  # by variable name
    # One organ-failure point for each cutoff that the value is below,
    oxygenation_cutoffs: Cutoffs
    platelet_cutoffs: Cutoffs
    gcs_cutoffs: Cutoffs
    # is at or above, within `cutoff_tolerance`,
    bilirubin_cutoffs: Cutoffs
    creatinine_cutoffs: Cutoffs
    cutoff_tolerance: float
    # or is above. With a vasoactive score of 0, a mean pressure below its cutoff scores one point.
    vasoactive_cutoffs: Cutoffs
    mean_pressure_cutoff_mmhg: float
    averages_rates: bool = False  # whether a bin of a rate is its mean, rather than its median


DEFAULT_FEATURE_CONSTANTS = FeatureConstants(
    extended_statistics=EXTENDED_STATISTICS,
    paper_statistics=PAPER_STATISTICS,
    window_divisor=4,
    hypotension_mmhg=HYPOTENSION_MMHG,
    vasoactive_weights=dict(VASOACTIVE_WEIGHTS),
    # The cutoffs of SOFA (Vincent et al. 1996), except that drugs use the vasoactive score.
    oxygenation_cutoffs=(400, 300, 200, 100),
    platelet_cutoffs=(150, 100, 50, 20),
    gcs_cutoffs=(15, 13, 10, 6),
    bilirubin_cutoffs=(1.2, 2.0, 6.0, 12.0),
    creatinine_cutoffs=(1.2, 2.0, 3.5, 5.0),
    cutoff_tolerance=1e-6,  # readings are float32
    vasoactive_cutoffs=(0, 0, 5, 15),  # any vasoactive drug scores at least two points
    mean_pressure_cutoff_mmhg=70,
    averages_rates=True,
)
