"""Verdicts do not depend on workers, kills or failures along the way."""

import shutil
import signal
from collections import Counter

import pandas as pd
import pytest

import cltune

pytestmark = pytest.mark.slow

BUDGET = ("--set", "verdict.runs=7", "--set", "search.space.lambda.replay=[2]")


def verdicts(lab):
    return cltune.load_verdicts("tiny", storage=lab.storage)


def test_a_killed_stage_with_two_workers_ends_as_an_undisturbed_one(lab):
    lab.start(*BUDGET).succeed()
    expected, before = verdicts(lab), len(lab.begun())
    shutil.rmtree(lab.storage)
    lab.hold("2-1000002-1")
    first = lab.start(*BUDGET, "--workers", 2)
    lab.reach(first, "2-1000002-1", times=2)
    first.until(lambda: len(lab.export().query("stage == 'verdict'")) == 12, "the other draws")
    first.send(signal.SIGKILL)
    first.finish()
    # The later draws are stored, but count only once the third is.
    assert verdicts(lab)[["runs", "verdict"]].to_numpy().tolist() == [[2, "undecided"]]

    lab.release()
    assert "2 runs trained" in lab.start(*BUDGET).succeed()
    pd.testing.assert_frame_equal(verdicts(lab), expected, check_exact=True)
    assert [place for place, count in Counter(lab.begun()[before:]).items() if count > 1] == ["2-1000002-1"]
    assert "revision 1" in lab.command("status", "tiny").succeed()


def test_a_failed_draw_is_never_skipped(lab):
    lab.do("2-1000003-1", "raise ValueError('once')")
    assert lab.start(*BUDGET).finish() == 1
    assert verdicts(lab)["runs"].tolist() == [3] and "failed" in verdicts(lab)["sentence"][0]
    lab.release()
    lab.start(*BUDGET).succeed()
    assert verdicts(lab)["runs"].tolist() == [7]
