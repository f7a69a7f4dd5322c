import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cltune import metrics
from cltune.results.records import RunRecord, TaskTrace

FULL = [[90, 12, 8], [60, 80, 18], [70, 50, 85]]
EXPECTED = {"faa": 205 / 3, "aaa": (160 + 205 / 3) / 3, "wca": 65, "bwt": -25, "forgetting": 25}


@pytest.mark.parametrize(
    "R", [FULL, np.array(FULL), [[90], [60, 80], [70, 50, 85]], np.where(np.tri(3), FULL, np.nan)]
)
def test_worked_example(R):
    assert {name: getattr(metrics, name)(R) for name in EXPECTED} == pytest.approx(EXPECTED)
    assert metrics.fwt(R, [88, 76, 83]) == 3


def test_one_task_has_no_transfer():
    assert metrics.faa([[80]]) == metrics.aaa([[80]]) == metrics.wca([[80]]) == 80
    assert math.isnan(metrics.bwt([[80]]))
    assert math.isnan(metrics.forgetting([[80]]))


@pytest.mark.parametrize("R", [[], [90, 80], [[90], [60]], [[1, 2, 3], [4, 5, 6]]])
def test_a_malformed_matrix_is_refused(R):
    with pytest.raises(ValueError, match="accuracy matrix"):
        metrics.faa(R)


@given(arrays(float, (4, 4), elements=st.floats(0, 100)))
def test_worst_case_never_exceeds_final_accuracy(R):
    assert metrics.wca(R) <= metrics.faa(R) + 1e-9
    assert metrics.forgetting(R) >= -metrics.bwt(R) - 1e-9


def test_h_score_lies_between_no_and_full_separation():
    labels = ["a", "b", "c"] * 7
    assert metrics.h_score(np.tile(np.eye(3), (7, 1)).tolist(), labels) == pytest.approx(2)
    assert metrics.h_score(np.full((21, 3), 0.1), labels) == 0
    assert metrics.h_score([[0], [2], [2], [4]], [0, 0, 1, 1]) == pytest.approx(0.5)


def test_stability_gap_and_per_step_worst_case():
    during = [[35, 70], [50, 75]]
    traces = [TaskTrace(), TaskTrace(eval_validation=during, eval_test=during)]
    matrix = [[90], [60, 80]]
    record = RunRecord(
        "", "complete", {"train.eval_every": 1}, 0, "0", [], False, "", matrix, matrix, traces, {}
    )
    assert [record.scores()[name] for name in ("stability_gap", "step_wca", "wca")] == [55, 57.5, 70]
