"""The command line. It imports nothing heavy until a command needs it."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from cltune import __version__
from cltune.cli import commands, stored
from cltune.cli.check import check
from cltune.cli.import_table import import_table
from cltune.errors import CltuneError, OptionError
from cltune.options import NonNegative
from cltune.workers.worker import tune_own_process

BAD_INPUT = 2


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(re.sub(r"(://[^:/@\s]*:)\S*@|(password=)[^&\s]*", r"\1\2***", message))


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 65535:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to 65535, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    from cltune.support.coercion import coerce

    try:
        return coerce(text, NonNegative, "")
    except OptionError as error:
        raise argparse.ArgumentTypeError(error.cause) from None


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _unset(key: str) -> str:
    from cltune.results.study import UNSET

    return UNSET + key


def _pair(text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not value:
        raise argparse.ArgumentTypeError(f"must be two names with = between them, not {text!r}")
    return name, value


def _option(metavar: str | None, help: str, default: Any = None, **more: Any) -> dict[str, Any]:
    return ({"metavar": metavar, "default": default} if metavar else {}) | {"help": help} | more


def _one_of(choices: str, help: str, default: str | None = None) -> dict[str, Any]:
    return {"choices": choices.split(), "type": str.lower, "help": help, "default": default}


_STORED = {"--storage": _option("DIR_OR_URL", "a folder, or a sqlite:/// or postgresql:// URL", "storage")}
_FILES = {"--files": _option("DIR", "for checkpoints, models and reports (default: the storage folder)")}
_FROM_FILE = _STORED | {
    "file": _option("FILE", "a study file (default: the built-in digits study)", nargs="?", type=Path),
    "--set": _option("KEY=VALUE", "overrides a key of the file", [], action="append"),
    "--unset": _option(
        "KEY", "leaves out a key or table of the file", [], dest="set", type=_unset, action="append"
    ),
}
_NAME = {"name": _option("NAME", "the study's name")}
_BY_NAME = (
    _STORED
    | _NAME
    | {
        "--label": _option(
            "NAME=LABEL", "shows an arm or a key under another name", [], type=_pair, action="append"
        ),
        "--revision": _option("N", "an earlier version of the study", type=_count),
    }
)
_DEVICE = {"--device": _option("DEVICE", "auto, cpu, cuda (every GPU) or cuda:N", "auto")}
_RESOURCES = _DEVICE | {
    "--arm": _option("NAME", "train only this arm; may be repeated", [], action="append"),
    "--workers": _option("N", "local processes (default: one for each GPU, or core up to 8)", type=_count),
    "--scheduler": _option("ADDRESS", "train on this Dask cluster instead, or with slurm in --workers jobs"),
    "--stack": _option("K", "the most runs to train as one (default: by model and device)", type=_count),
    "--checkpoint-seconds": _option("S", "save at a task's end after this much work", 10.0, type=_seconds),
    "--no-report": _option(None, "skip the table and the HTML report", action="store_true"),
}
_PLAN = _DEVICE | {
    "--time": _option(None, "train a few updates, and forecast time, memory and disk", action="store_true"),
    "--workers": _RESOURCES["--workers"],
}
_REPORT = {
    "--out": _option("DIR", "where the report goes (default: report)", type=Path),
    "--format": _option("png,svg,pdf", "also write each figure as a file", ""),
    "--figure": _option("NAME", "write only this figure; may be repeated", [], type=_names, action="extend"),
    "--list": _option(None, "print the figures' names and captions, and write nothing", action="store_true"),
}
_EXPORT = {
    "name": _option("NAME", "the study's name, or several for the last three tables", nargs="+"),
    "--format": _one_of("csv json markdown latex", "how to write the table", "csv"),
    "--table": _one_of(
        "runs tasks orders summary verdicts robustness sensitivity lambda tuning-curve "
        "main hyperparameters methods mean-verdicts transfer",
        "default: runs for csv and json, else summary",
    ),
    "--booktabs": _option(None, "with LaTeX, use the rules of the booktabs package", action="store_true"),
    "--tuning": _option(None, "include pruned and tuning runs", action="store_true"),
}
_NAMES = {"type": _names, "action": "extend"}
_IMPORT = {
    "file": _option("FILE_OR_URL", "a CSV or Parquet table, Mammoth's logs.pyd, or an Optuna storage"),
    "--study": _option("NAME", "in an Optuna storage; repeat it to compare several", [], action="append"),
    "--name": _option("NAME", "of the study (default: the file's, or the Optuna study's)"),
    "--column": _option("ROLE=COLUMN", "as in faa=test/acc or arm=model", [], type=_pair, action="append"),
    "--hyperparameters": _option("A,B", "the columns that are settings", [], **_NAMES),
    "--ignore": _option("A,B", "columns to leave out", [], **_NAMES),
    "--unit": _one_of("percent fraction", "of the scores, if any run's is at most 1"),
    "--minimize": _option(None, "the score is an error or a loss: lower is better", action="store_true"),
    "--chance": _option("SCORE", "the final accuracy of guessing, at which diverged runs count"),
    "--margin": _option("POINTS", "within which two arms are equivalent (default: 1, and none for Optuna)"),
    "--against": _option("ARM", "compare the others with this arm only"),
}
_ADDRESS = {"--host": {"default": "127.0.0.1"}, "--port": {"default": 8080, "type": _count}}
_RUN = "its key in the `run` column of an export, or the start of that"
_SHOW = {
    "run": _option("RUN", _RUN),
    "--out": _option("DIR", "write the study file and its code there instead", type=Path),
}
_RERUN = _DEVICE | {
    "run": _option("RUN", _RUN, nargs="+"),
    "--set": _option("KEY=VALUE", "moves a path, as in data.root=/data", [], action="append"),
    "--yes": _option(None, "run the study's own code without asking", action="store_true"),
}
_REMOVE = _NAME | {"--yes": _option(None, "do not ask", action="store_true")}
_PACK = {
    "name": _option("NAME", "one study or several", nargs="+"),
    "--out": _option("FILE", "to write (default: NAME.db)", type=Path),
}
_MERGE = {
    "source": _option("SOURCE", "a packed file, or another storage"),
    "name": _option("NAME", "only these studies (default: all)", [], nargs="*"),
}
_COMMANDS: dict[str, tuple[Any, dict[str, Any]]] = {
    "run": (commands.run, _FROM_FILE | _RESOURCES | _FILES),
    "plan": (commands.plan, _FROM_FILE | _PLAN),
    "status": (commands.status, _STORED | _FILES | {"name": _option("NAME", "one study in full", nargs="?")}),
    "report": (commands.report, _BY_NAME | _REPORT),
    "export": (commands.export, _BY_NAME | _EXPORT),
    "import": (import_table, _IMPORT | _STORED),
    "show": (stored.show, _SHOW | _STORED),
    "rerun": (stored.rerun, _RERUN | _STORED),
    "rename": (stored.rename, _NAME | {"new": _option("NEW", "its new name")} | _STORED | _FILES),
    "remove": (stored.remove, _REMOVE | _STORED | _FILES),
    "pack": (stored.pack, _PACK | _STORED),
    "merge": (stored.merge, _MERGE | _STORED),
    "dashboard": (commands.dashboard, _STORED | _ADDRESS),
    "init": (commands.init, {"file": _option("FILE", "to write", Path("study.toml"), nargs="?", type=Path)}),
    "list": (commands.catalogue, {}),
    "check": (check, {"--device": _RESOURCES["--device"]}),
}


def _parser() -> argparse.ArgumentParser:
    question = "Which loss weights, does the choice matter, and does it hold across seeds and orders?"
    parser = _Parser(prog="cltune", description=question)
    parser.add_argument("--version", action="version", version=f"cltune {__version__}")
    subparsers = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, (function, flags) in _COMMANDS.items():
        sub = subparsers.add_parser(
            name, help=function.__doc__, description=function.__doc__, allow_abbrev=False
        )
        sub.set_defaults(command=function)
        for flag, options in flags.items():
            shown = f" (default: {options['default']})" if options.get("default") else ""
            sub.add_argument(flag, **options | {"help": options.get("help", "") + shown})
    return parser


def _terminate(*_: object) -> NoReturn:
    raise KeyboardInterrupt(signal.SIGTERM)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args((sys.argv[1:] if argv is None else argv) or ["run"])
    arguments.own_process = argv is None  # and no caller's
    if arguments.own_process:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads would spin on the workers' cores
        tune_own_process()
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(encoding="utf-8")
    on_terminate = signal.signal(signal.SIGTERM, _terminate)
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
