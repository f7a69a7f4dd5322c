"""Measures cltune beside a plain torch loop, Avalanche and JAX, and prints the table of docs/speed.md.

Times are CPU seconds on one thread, unless a row says otherwise. All cases take about an hour.
"""

import argparse
from pathlib import Path

import answer_case
import command_cases
import gpu_cases
import run_cases
import study_cases
import torch
import update_cases
import waiting_cases
from measuring import Setup, peak_flops

from cltune.workers.worker import keep_freed_memory

CASES = {
    "run": run_cases.one_run,
    "workers": study_cases.workers,
    "example": study_cases.example_study,
    "answer": answer_case.time_to_answer,
    "built-in": command_cases.built_in_study,
    "draws": command_cases.draws,
    "example-release": command_cases.example_study,
    "jax": update_cases.against_jax,
    "methods": update_cases.every_method,
    "transformers": update_cases.transformer_methods,
    "commands": command_cases.every_command,
    "model": command_cases.kept_model,
    "outside": command_cases.outside_trainer,
    "analysis": waiting_cases.large_analyses,
    "digits": study_cases.digits_study,
    "resnet": run_cases.resnet_step,
    "slim": run_cases.slim_step,
    "gpu-mlp": gpu_cases.mlp_study,
    "gpu-slim": gpu_cases.slim_study,
    "auto": run_cases.auto_run,
    "scaling": study_cases.scaling,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument("--fashion", type=Path, default=Path("data"), help="Fashion-MNIST's folder")
    parser.add_argument("--cifar", type=Path, default=Path("data"), help="CIFAR-10's folder")
    parser.add_argument(
        "--avalanche", type=Path, help="the Python of an environment with avalanche-lib 0.6.0"
    )
    parser.add_argument("--jax", type=Path, help="the Python of an environment with jax")
    parser.add_argument("--release", type=Path, help="a checkout of the last release, to compare with")
    parser.add_argument("--quick", action="store_true", help="toy sizes, whose figures mean nothing")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"there is no case {unknown.pop()!r}")
    torch.set_num_threads(1)
    keep_freed_memory()  # as in cltune's workers; the plain loop gains from it too
    folders = arguments.fashion.resolve(), arguments.cifar.resolve()
    release = arguments.release and arguments.release.resolve()
    setup = Setup(*folders, arguments.avalanche, arguments.quick, arguments.jax, release)
    print(f"torch {torch.__version__}, peak {peak_flops() / 1e9:.0f} GFLOP/s on one thread\n")
    print("| Work | Target | Measured | Detail |\n|---|---|---|---|")
    for name in arguments.cases or CASES:
        for figure in CASES[name](setup):
            print(figure, flush=True)


if __name__ == "__main__":
    main()
