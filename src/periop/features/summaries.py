"""Summary statistics of each series, for models that do not take sequences."""

from collections.abc import Sequence

import numpy as np

from periop.core.jit import njit
from periop.features.constants import EXTENDED_STATISTICS, PAPER_STATISTICS, FeatureConstants
from periop.features.sequences import RaggedSequences, SequencePrefixes
from periop.schema.variables import RiskDirection, Variable

# The statistics that increase with the values of a series, and so share its risk direction.
_LEVEL_STATISTICS = (
    *("minimum", "maximum", "median", "mean", "last", "sum"),
    *("late mean", "late minimum", "late maximum"),
)
_AMOUNT_STATISTICS = ("maximum", "mean", "trend", "early mean", "late mean", "sum", "bins observed")


def compute_summaries(
    sequences: RaggedSequences,
    constants: FeatureConstants,
    *,
    extended: bool,
    prefixes: SequencePrefixes | None = None,
) -> np.ndarray:
    """Compute the summary statistics of the filled values, as rows × variables × statistics.

    Args:
        sequences: The resampled series.
        constants: The order of the statistics, and the size of the early and late windows.
        extended: Whether to compute `extended_statistics` rather than `paper_statistics`.
        prefixes: The rows to summarize; by default, each whole sequence. The extended statistics
            of all prefixes of a sequence take one pass over it.
    """
    computed = EXTENDED_STATISTICS if extended else PAPER_STATISTICS
    requested = constants.extended_statistics if extended else constants.paper_statistics
    row_offsets, bin_counts = np.arange(len(sequences.offsets)), np.diff(sequences.offsets)
    if prefixes is not None:
        row_offsets = np.searchsorted(prefixes.sequence_indices, row_offsets)
        bin_counts = prefixes.bin_counts
    shape = (len(bin_counts), sequences.values.shape[1], len(computed))
    summaries = np.empty(shape, np.float32)
    _compute_summaries_kernel(
        sequences.values,
        sequences.observed,
        sequences.minutes,
        sequences.offsets,
        row_offsets,
        bin_counts,
        constants.window_divisor,
        summaries,
    )
    if requested == computed:
        return summaries
    return summaries.take([computed.index(name) for name in requested], axis=2)


def get_applicable_statistic_mask(
    variables: Sequence[Variable], statistic_count: int, constants: FeatureConstants
) -> np.ndarray:
    """Return a flat variables × statistics mask of the meaningful summaries.

    For example, the sum of a blood pressure is not meaningful.

    Args:
        variables: The series, in column order.
        statistic_count: The number of statistics for each series, which identifies their set.
        constants: The names of the statistics in each set.
    """
    names = _get_statistic_names(statistic_count, constants)

    def is_applicable(variable: Variable, statistic: str) -> bool:
        if names == constants.paper_statistics:
            return True
        if variable.kind == "amount":
            return statistic in _AMOUNT_STATISTICS
        return statistic != "sum" or variable.kind == "rate"

    return np.array(
        [v.is_numeric and is_applicable(v, name) for v in variables for name in names], bool
    )


def get_summary_risk_directions(
    variables: Sequence[Variable], statistic_count: int, constants: FeatureConstants
) -> list[RiskDirection | None]:
    """Return the risk direction of each summary, as a flat variables × statistics list.

    A statistic of level, such as the mean, has its variable's direction; the others have None.

    Args:
        variables: The series, in column order.
        statistic_count: The number of statistics for each series, which identifies their set.
        constants: The names of the statistics in each set.
    """
    names = _get_statistic_names(statistic_count, constants)
    return [v.worse if name in _LEVEL_STATISTICS else None for v in variables for name in names]


def _get_statistic_names(statistic_count: int, constants: FeatureConstants) -> tuple[str, ...]:
    if statistic_count == len(constants.paper_statistics):
        return constants.paper_statistics
    return constants.extended_statistics[:statistic_count]


@njit(cache=True, nogil=True)
def _compute_summaries_kernel(
    values: np.ndarray,
    observed: np.ndarray,
    minutes: np.ndarray,
    offsets: np.ndarray,
    row_offsets: np.ndarray,
    bin_counts: np.ndarray,
    window_divisor: int,
    summaries: np.ndarray,
) -> None:
    for case in range(len(offsets) - 1):
        start, end = offsets[case], offsets[case + 1]
        series, totals = np.empty(end - start), np.zeros((2, end - start + 1))
        queues = np.empty((2, end - start), np.int64)
        for column in range(values.shape[1]):
            first = start  # a series is NaN until its first reading, or throughout
            while first < end and np.isnan(values[first, column]):
                first += 1
            for i in range(end - first):
                series[i] = values[first + i, column]
            row, end_row = row_offsets[case], row_offsets[case + 1]
            while row < end_row and start + bin_counts[row] <= first:
                summaries[row, column] = np.nan
                summaries[row, column, 12:14] = 0  # only the counts are known
                row += 1
            if summaries.shape[2] == len(PAPER_STATISTICS):
                for r in range(row, end_row):
                    prefix = series[: start + bin_counts[r] - first].copy()
                    _compute_distribution_statistics(prefix, summaries[r, column])
            else:
                _compute_temporal_statistics(
                    (series, observed[first:end, column], minutes[first:end]),
                    bin_counts[row:end_row],
                    first - start,
                    window_divisor,
                    (totals[0], totals[1], queues[0], queues[1]),
                    summaries[row:end_row, column],
                )


@njit(cache=True)
def _compute_distribution_statistics(series: np.ndarray, output: np.ndarray) -> None:
    """Write `PAPER_STATISTICS`, with population moments and excess kurtosis. Sorts `series`."""
    mean = series.mean()
    second = third = fourth = 0.0
    varies = False
    for value in series:
        deviation = value - mean
        second += deviation**2
        third += deviation**3
        fourth += deviation**4
        varies |= value != series[0]
    if varies:
        series.sort()
    count = len(series)
    output[0], output[1] = series[0], series[-1]
    output[2], output[3] = _compute_quantile(series, 0.5), mean
    output[4] = np.sqrt(second / count) if varies else 0
    output[5] = _compute_quantile(series, 0.75) - _compute_quantile(series, 0.25)
    output[6] = third / count / (second / count) ** 1.5 if varies else 0
    output[7] = fourth * count / second**2 - 3 if varies else 0


@njit(cache=True, inline="always")
def _compute_quantile(sorted_values: np.ndarray, probability: float) -> float:
    position = probability * (len(sorted_values) - 1)
    lower = int(position)
    upper = min(lower + 1, len(sorted_values) - 1)
    return sorted_values[lower] + (position - lower) * (sorted_values[upper] - sorted_values[lower])


@njit(cache=True)
def _compute_temporal_statistics(
    bins: tuple,
    bin_counts: np.ndarray,
    skipped_bin_count: int,
    window_divisor: int,
    buffers: tuple,
    outputs: np.ndarray,
) -> None:
    """Write `EXTENDED_STATISTICS` of ascending prefixes of a series, in one pass."""
    series, observed, minutes = bins
    sums, counts, low_queue, high_queue = buffers  # the sums and counts are cumulative
    low, high, last_observed_minute = np.inf, -np.inf, np.nan
    shifted_sum = shifted_squares = shifted_moment = 0.0  # about the first value, for precision
    low_head = low_tail = high_head = high_tail = length = 0
    for row in range(len(bin_counts)):
        previous_length, length = length, bin_counts[row] - skipped_bin_count
        for i in range(previous_length, length):
            value, shifted = series[i], series[i] - series[0]
            sums[i + 1], counts[i + 1] = sums[i] + value, counts[i] + observed[i]
            low, high = min(low, value), max(high, value)
            shifted_sum += shifted
            shifted_squares += shifted * shifted
            shifted_moment += i * shifted
            if observed[i]:
                last_observed_minute = minutes[i]

        window_size = max(1, length // window_divisor)
        late_start = length - window_size  # never decreases, so monotonic queues give the extremes
        for i in range(max(previous_length, late_start), length):
            while low_tail > low_head and series[low_queue[low_tail - 1]] >= series[i]:
                low_tail -= 1
            while high_tail > high_head and series[high_queue[high_tail - 1]] <= series[i]:
                high_tail -= 1
            low_queue[low_tail] = high_queue[high_tail] = i
            low_tail, high_tail = low_tail + 1, high_tail + 1
        while low_queue[low_head] < late_start:
            low_head += 1
        while high_queue[high_head] < late_start:
            high_head += 1

        covariance = shifted_moment - (length - 1) / 2 * shifted_sum
        time_variance = length * (length * length - 1.0) / 12
        output = outputs[row]
        output[0], output[1], output[2] = low, high, sums[length] / length
        output[3] = np.sqrt(max(shifted_squares / length - (shifted_sum / length) ** 2, 0))
        output[4], output[5] = series[0], series[length - 1]
        output[6] = covariance / max(time_variance, 0.5) * (length - 1)  # the fitted total change
        output[7] = sums[window_size] / window_size
        output[8] = (sums[length] - sums[late_start]) / window_size
        output[9], output[10] = series[low_queue[low_head]], series[high_queue[high_head]]
        output[11], output[12] = sums[length], counts[length]
        output[13] = counts[length] - counts[late_start]
        output[14] = minutes[length - 1] - last_observed_minute
