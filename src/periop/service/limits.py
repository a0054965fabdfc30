"""The limits on the size of a request, which `/v1/model` and the OpenAPI schema state."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """The largest request that the service accepts."""

    body_bytes: int = 16 * 2**20
    body_seconds: float = 30  # to receive a body
    queued_bytes: int = 512 * 2**20  # of all unanswered requests
    cases: int = 1000
    events: int = 200_000  # in all tables
    keys_per_table: int = 500
    cells_per_table: int = 5_000_000  # rows × distinct keys
    key_characters: int = 128
    text_characters: int = 10_000
    number_magnitude: float = 1e20  # above any 64-bit id
    time_steps: int = 200_000  # of all cases, on the model's time grid
    detailed_cases: int = 100  # for explain and trajectory
    detailed_time_steps: int = 10_000
