import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from tests.flat_site import generate_flat_site

SMALL_ABLATION = {"ablation.seeds": 2, "ablation.experts": "1+4", "ablation.shares": 0.5}


def test_every_variant_is_compared_with_reference(tmp_path):
    run = generate_flat_site().write_files(tmp_path).run_in_process("ablation", SMALL_ABLATION)
    results = run.read_table("ablation").filter(metric="auroc")
    predictions = run.read_table("ablation_predictions")
    assert results["arm"].to_list() == [
        *(
            "PRIME-MoE with 4 experts",
            "K = 1",
            "Experts joined without a router",
            "Baseline predictors only",
        ),
        *("Time series only", "GRU-D", "With the additive branch", "50% of the rows"),
    ]
    for row in results.to_dicts():
        seeds = predictions.filter(arm=row["arm"]).partition_by("seed")
        mean = sum(roc_auc_score(rows["outcome"], rows["risk"]) for rows in seeds) / 2
        assert row["value"] == pytest.approx(mean)
        assert row["difference"] == pytest.approx(mean - results["value"][0], abs=1e-9)
    assert predictions.select(pl.col("risk").sum().over("arm", "seed").n_unique()).item() == 16
    assert results["parameters"][2] == pytest.approx(results["parameters"][0], rel=0.05)
    test_case_ids = run.read_table("splits").filter(part="test")["case_id"]
    assert set(predictions["case_id"]) == set(test_case_ids)
    assert (run.latest_directory / "figures" / "ablation.svg").exists()


def test_ablation_requires_series(tmp_path):
    with pytest.raises(SystemExit, match="needs intraoperative series"):
        generate_flat_site().write_files(tmp_path).run_in_process(
            "ablation", {"prediction_time": "before_surgery"}
        )
