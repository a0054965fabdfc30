import numpy as np
import pytest
from scipy import special

from periop.core.logistic import expit, logit

pytestmark = pytest.mark.filterwarnings("error")


def test_expit_matches_scipy_without_overflow_warnings():
    log_odds = np.r_[-np.inf, -1000, np.linspace(-40, 40, 101), 1000, np.inf, np.nan]
    np.testing.assert_allclose(expit(log_odds), special.expit(log_odds), rtol=1e-14)


def test_logit_matches_scipy_at_and_beyond_the_bounds():
    risks = np.r_[-0.1, 1e-300, np.linspace(0, 1, 101), 1 - 1e-12, 1.1, np.nan]
    np.testing.assert_allclose(logit(risks), special.logit(risks), rtol=1e-14, atol=1e-15)
