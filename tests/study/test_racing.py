"""benchmarks/verdicts/racing.py replays races on real grids."""

from itertools import product

import numpy as np
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from racing import race, replayed

import cltune
from cltune.study.__main__ import main
from cltune.study.racing import diagonal_order

REPEATS = "seeds = [0, 1, 2, 3]\norders = [0, 1, 2, 3]"
TRAIN = "[train]\nlr = 0.2\nbatch_size = 8\nepochs = 4\n"
SPACE = '[search.space]\n"lambda.replay" = [0.0001, 0.01, 0.5, 1, 1e6]'


def test_a_planted_peak_is_found_with_a_third_of_the_runs():
    means = np.array([20, 45, 70, 84, 85, 78, 30])[:, None, None]
    grid = means + np.random.default_rng(0).normal(0, 2, (7, 8, 8))
    right, used = replayed(grid, 5, 6, race, 200)
    assert right >= 0.95 and used <= 1 / 3


def test_one_bad_first_draw_does_not_drop_the_best_value():
    scores = np.array([[80.0] * 30, [68.0] + [84.0] * 29])
    assert race(scores)[0] == 1


@given(st.integers(1, 7), st.integers(1, 7))
def test_the_first_draws_differ_in_seed_and_order(seeds, orders):
    cells = list(product(range(seeds), range(orders)))
    ordered = [cells[n] for n in diagonal_order(cells)]
    first = ordered[: max(seeds, orders)]
    assert sorted(ordered) == cells
    assert (len({seed for seed, _ in first}), len({order for _, order in first})) == (seeds, orders)


@pytest.mark.slow
def test_a_race_trains_a_part_of_the_grid_and_everything_names_its_winner(study_file, tmp_path, capsys):
    path, storage = study_file(TRAIN + SPACE, top=REPEATS), tmp_path / "storage"
    arguments = [
        "run",
        str(path),
        "--storage",
        str(storage),
        "--workers",
        "1",
        "--set",
        "search.sampler=race",
    ]
    assert main(arguments) == 0
    raced = cltune.load_runs("tiny", storage=storage)
    sizes = raced.groupby("lambda.replay").size()
    study = optuna.load_study(study_name="tiny/default", storage=f"sqlite:///{storage}/cltune.db")
    best = study.best_params["lambda.replay"]
    assert len(raced) < 0.7 * 80 and sizes[1e6] == 2 and sizes[best] == sizes.max()
    assert f"λ replay = {best:g} " in capsys.readouterr().out
    assert f"<td>10 of {len(raced)}</td>" in next(storage.glob("reports/*/index.html")).read_text(
        encoding="utf-8"
    )
    assert main(arguments) == 0 and "0 runs trained" in capsys.readouterr().out

    full = cltune.run_study(path, storage=storage, workers=1)
    means = full.groupby("lambda.replay")["val_faa"].mean()
    assert set(raced["run"]) < set(full["run"]) and means[best] >= means.max() - 1


@pytest.mark.parametrize("keys", ["prune = true", 'objective = ["faa", "wca"]', 'objective = "seconds"'])
def test_what_a_race_cannot_do_is_refused(refusal, keys):
    assert refusal(f'[search]\nsampler = "race"\n{keys}').startswith("search.sampler")
