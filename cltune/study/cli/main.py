"""The command line. It imports nothing heavy until a command needs it."""

import argparse
import logging
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from cltune import __version__
from cltune.errors import CltuneError, OptionError
from cltune.options import NonNegative, coerce
from cltune.study.cli import commands

BAD_INPUT = 2


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(re.sub(r"(://[^:/@\s]*:)\S*@|(password=)[^&\s]*", r"\1\2***", message))


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 65535:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to 65535, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    try:
        return coerce(text, NonNegative, "")
    except OptionError as error:
        raise argparse.ArgumentTypeError(error.cause) from None


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="cltune",
        description="Which loss weights, does the choice matter, and does it hold across seeds and orders?",
    )
    parser.add_argument("--version", action="version", version=f"cltune {__version__}")
    subparsers = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def command(function: Any, name: str, storage: bool = True) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(
            name, help=function.__doc__, description=function.__doc__, allow_abbrev=False
        )
        sub.set_defaults(command=function)
        if storage:
            sub.add_argument(
                "--storage",
                default="storage",
                metavar="DIR_OR_URL",
                help="a folder, or a sqlite:/// or postgresql:// URL (default: ./storage)",
            )
        return sub

    run, plan = command(commands.run, "run"), command(commands.plan, "plan")
    for sub in (run, plan):
        sub.add_argument(
            "file", nargs="?", type=Path, help="a study file (default: the built-in digits study)"
        )
        sub.add_argument(
            "--set", action="append", default=[], metavar="KEY=VALUE", help="overrides a key of the file"
        )
    run.add_argument("--device", default="auto", help="auto, cpu, cuda (every GPU) or cuda:N")
    where = run.add_mutually_exclusive_group()
    where.add_argument(
        "--workers",
        type=_count,
        metavar="N",
        help="local processes (default: one for each GPU, or for each core up to 8)",
    )
    where.add_argument("--scheduler", metavar="ADDRESS", help="train on this Dask cluster")
    run.add_argument(
        "--stack",
        type=_count,
        metavar="K",
        help="the most runs to train as one (default: by model and device)",
    )
    run.add_argument(
        "--checkpoint-seconds",
        type=_seconds,
        default=10.0,
        metavar="S",
        help="save at a task boundary after this much work (default: 10)",
    )
    run.add_argument("--no-report", action="store_true", help="skip the table and the HTML report")
    status = command(commands.status, "status")
    status.add_argument("name", nargs="?", help="one study, with the tracebacks of its failed runs")
    for sub in (run, status):
        sub.add_argument(
            "--files", metavar="DIR", help="for checkpoints, models and reports (default: the storage folder)"
        )
    report, export = command(commands.report, "report"), command(commands.export, "export")
    for sub in (report, export):
        sub.add_argument("name", help="the study's name")
        sub.add_argument("--revision", type=_count, metavar="N", help="an earlier version of the study")
    report.add_argument("--out", type=Path, default=Path("report"), metavar="DIR", help="default: ./report")
    report.add_argument(
        "--format", default="", metavar="png,svg,pdf", help="also write each figure as a file"
    )
    export.add_argument(
        "--format", default="csv", type=str.lower, choices=["csv", "json", "markdown", "latex"]
    )
    export.add_argument(
        "--table",
        type=str.lower,
        choices=["runs", "tasks", "summary"],
        help="default: runs for csv and json, else summary",
    )
    export.add_argument("--tuning", action="store_true", help="include pruned and tuning runs")
    dashboard = command(commands.dashboard, "dashboard")
    dashboard.add_argument("--host", default="127.0.0.1")
    dashboard.add_argument("--port", type=_count, default=8080)
    command(commands.init, "init", storage=False).add_argument(
        "file", nargs="?", type=Path, default=Path("study.toml")
    )
    command(commands.catalogue, "list", storage=False)
    return parser


def _terminate(*_: object) -> NoReturn:
    raise KeyboardInterrupt(signal.SIGTERM)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    # NumPy's idle threads would spin on the workers' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(format="%(message)s")
    on_terminate = signal.signal(signal.SIGTERM, _terminate)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        status = arguments.command(arguments)
        sys.stdout.flush()
        return status or 0
    except CltuneError as error:
        print(f"error: {error}", file=sys.stderr)
    except BrokenPipeError:  # as in `export | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        print(f"error: {error.filename or 'output'}: {error.strerror or error}.", file=sys.stderr)
    except KeyboardInterrupt as interrupt:
        print(
            "\nStopped. Finished runs are stored, and the same command goes on from there.", file=sys.stderr
        )
        return 128 + (signal.SIGTERM if interrupt.args else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
    return BAD_INPUT
