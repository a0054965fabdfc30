import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from torch.nn.utils.rnn import pack_padded_sequence

from periop.models.devices import has_bfloat16
from periop.models.neural.base import SequenceEncoder, pool_hidden_states
from periop.models.neural.batching import build_training_batches
from periop.models.neural.gru_d import GruDNetwork
from periop.models.neural.lstm import LstmModel
from periop.models.neural.prime_moe import PrimeMoeModel, PrimeMoeNetwork
from periop.preprocessing.preprocessor import FeatureSchema
from tests.models.cohort_factories import build_cohort_training_data
from tests.tabular_factories import load_paper_parameters


@pytest.mark.parametrize(
    ("model_class", "expert_count", "expected_count"),
    [(PrimeMoeModel, 4, 665_029), (PrimeMoeModel, 1, 196_066), (LstmModel, 4, 555_775)],
)
def test_parameter_counts_match_the_paper(model_class, expert_count, expected_count):
    settings = load_paper_parameters("prime_moe_paper").networks.copy_with_overrides(
        {"prime_moe.experts": expert_count}
    )
    schema = FeatureSchema(("static",) * 111, (), ("summary",) * 40, ("step",) * 143)
    network = model_class.build_network(model_class.build_config(schema, settings))
    assert sum(weights.numel() for weights in network.parameters()) == expected_count


def test_padded_batch_matches_packed_sequence():
    torch.manual_seed(0)
    encoder = SequenceEncoder(3, 5, 2)
    sequences, lengths = torch.randn(7, 4, 3), torch.tensor([7, 1, 3, 5])
    _, (last, _) = encoder.lstm(pack_padded_sequence(sequences, lengths, enforce_sorted=False))
    torch.testing.assert_close(encoder(sequences, lengths), encoder.projection(last[0]))


def test_pooling_ignores_padding():
    states = torch.tensor([0.0, 0.9, -0.3, 1.0]).view(4, 1, 1)
    pooled = pool_hidden_states(states, torch.tensor([3]), pooling=True)
    last, mean, peak = pooled.flatten().tolist()
    assert (last, mean) == pytest.approx((-0.3, 0.2))
    assert 0.8 < peak < 0.9


def test_gru_d_matches_published_equations():
    torch.manual_seed(0)
    network = GruDNetwork(1, 5, [0, 1], hidden_size=3).eval()
    network.mask_mean[:] = 0.5
    values, missing, tabular = torch.randn(6, 2), (torch.rand(6, 2) < 0.5).float(), torch.ones(1, 1)
    cell = torch.nn.GRUCell(4, 3)
    # PyTorch's update gate weights the old state, whereas the paper's weights the candidate.
    sign = torch.tensor([1.0, -1, 1]).repeat_interleave(3)
    cell.weight_ih.data = sign[:, None] * network.input_gates.weight
    cell.bias_ih.data = sign * network.input_gates.bias
    cell.weight_hh.data = sign[:, None] * network.state_gates.weight
    cell.bias_hh.data.zero_()
    state, last, elapsed = torch.zeros(3), torch.zeros(2), torch.zeros(2)
    for t in range(6):
        elapsed = 1 / 12 + (elapsed * missing[t - 1] if t else 0) + torch.zeros(2)
        last = torch.where(missing[t] == 1, last, values[t])
        decayed = last * torch.exp(-np.log(2) * elapsed)
        state = state * torch.exp(-torch.nn.functional.softplus(network.state_decay(elapsed)))
        filled = torch.where(missing[t] == 1, decayed, values[t])
        state = cell(torch.cat([filled, missing[t] - 0.5]), state)
    sequences = torch.cat([values, missing - 0.5, torch.zeros(6, 1)], 1)[:, None]
    expected = network.head(torch.cat([state, tabular[0]]))
    torch.testing.assert_close(network(tabular, sequences, torch.tensor([6])), expected)


def test_balance_loss_value_and_gradient():
    network = PrimeMoeNetwork(3, 2, experts=2, expert_size=4, balance_weight=0.1)
    output_layer = network.router[-1]
    with torch.no_grad():
        output_layer.weight.zero_()
        output_layer.bias.copy_(torch.tensor([0.75, 0.25]).log())
    batch = torch.ones(5, 3), torch.ones(7, 5, 2), torch.full((5,), 7)
    _, penalty = network.training_step(batch, batch, case_count=5)
    assert penalty.item() == pytest.approx(0.1 * 2 * (0.75**2 + 0.25**2))
    penalty.backward()
    assert output_layer.bias.grad[0] > 0 > output_layer.bias.grad[1]


def test_training_batches_are_a_shuffled_partition_with_little_padding():
    rng = np.random.default_rng(0)
    lengths = np.ceil(rng.lognormal(np.log(21), 0.7, 20_000))
    batches = build_training_batches(np.arange(len(lengths)), lengths, 64, rng)
    assert np.array_equal(np.sort(np.concatenate(batches)), np.arange(len(lengths)))
    padded_lengths = np.array([lengths[batch].max() for batch in batches])
    assert padded_lengths @ [len(batch) for batch in batches] < 1.2 * lengths.sum()
    assert abs(np.corrcoef(padded_lengths, np.arange(len(batches)))[0, 1]) < 0.15


def test_undersampling_preserves_mean_predicted_risk():
    training_data = build_cohort_training_data("prime_moe", {"survivors_per_death": 0.7})
    _, log_odds = PrimeMoeModel.fit(training_data)
    assert expit(log_odds).mean() == pytest.approx(training_data.outcome.mean(), abs=0.06)


@pytest.mark.skipif(not has_bfloat16("cpu"), reason="this processor has no bfloat16")
def test_bfloat16_changes_logits_but_not_auroc():
    training_data = build_cohort_training_data("prime_moe")
    _, float32_logits = PrimeMoeModel.fit(training_data)
    _, bfloat16_logits = PrimeMoeModel.fit(
        build_cohort_training_data("prime_moe", {"precision": "bfloat16"})
    )
    assert not np.array_equal(float32_logits, bfloat16_logits)
    outcome = training_data.validation_outcome
    expected = roc_auc_score(outcome, float32_logits)
    assert roc_auc_score(outcome, bfloat16_logits) == pytest.approx(expected, abs=0.02)
