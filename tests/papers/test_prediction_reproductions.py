"""`reproduce chain` and `reproduce projections`."""

import numpy as np
import pandas as pd
import pytest

from slstd_agents.papers import chain, projections


def test_the_chain_ranks_the_methods_as_the_paper_does(tmp_path):
    text = chain.run(tmp_path, trials=100, seed=100)
    results = pd.read_csv(tmp_path / "results.csv")
    assert list(results) == ["agent", "trial", "transitions", "error"]
    assert results.groupby("agent").trial.nunique().to_dict() == dict.fromkeys(chain.METHODS, 100)
    assert np.isfinite(results.error).all()
    medians = results.groupby(["transitions", "agent"]).error.median().unstack()
    first, final = medians.iloc[0], medians.iloc[-1]
    assert first.tolist() == pytest.approx([np.linalg.norm([10, -7, -3])] * 4)
    assert final.slstd < 0.1 < final.tdc < first.tdc
    assert first.td < medians.td[100] < final.td
    assert results.query("agent == 'td' and transitions == 200").error.min() > first.td
    ends = results.query("agent == 'slstd' and transitions == 200").error
    assert f"{(ends < 0.1).sum()} %" in text
    assert (tmp_path / "chain.png").read_bytes().startswith(b"\x89PNG")


def test_a_chain_trial_depends_only_on_its_seed_and_number():
    methods = {"slstd": chain.METHODS["slstd"]}
    two, three, other = (
        chain.run_trials(methods, *how)["slstd"] for how in [(2, 0), (3, 0), (2, 1)]
    )
    assert two.tolist() == three[:2].tolist() != other.tolist()


def test_the_sampled_learners_meet_table_1(tmp_path):
    text = projections.run(tmp_path, seed=100)
    final = pd.read_csv(tmp_path / "results.csv").groupby(["example", "method"]).last()
    assert final.distance_to_limit["ring"].max() < 0.15
    boyan, baird = final.value_error["boyan"], final.value_error["baird"]
    assert boyan[["KTD", projections.ONE_SAMPLE]].tolist() == pytest.approx([1.514] * 2, abs=0.15)
    assert boyan[["LSTD", projections.TWO_SAMPLES]].max() < 0.4
    assert baird["TD(0)"] > 1e3 and baird.drop("TD(0)").max() < 0.5
    assert text.count("no (max Re eig") == 2
    assert (tmp_path / "projections.png").read_bytes().startswith(b"\x89PNG")
