"""The commands that trace stored runs and look after stored studies. Imports are local, for `--help`."""

import shlex
import sys
import tempfile
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from cltune.errors import CltuneError

if TYPE_CHECKING:
    from cltune.results.records import RunRecord
    from cltune.store.queries import Store

NO_MATCH = 1


def show(arguments: Namespace) -> None:
    """Print where a run came from: its settings, data, versions, study file and plug-ins."""
    from cltune.cli.tracing import origin_text, repeat_command
    from cltune.report.escaping import for_terminal
    from cltune.store.stored_code import write_files
    from cltune.store.tracing import trace

    with _opened(arguments) as store:
        (traced,) = trace(store, [arguments.run])
    if not arguments.out:
        print(origin_text(traced, store.location))
        return
    files = write_files(traced.study, arguments.out.expanduser())
    print(for_terminal(f"Wrote {', '.join(map(str, files))}."))
    print(for_terminal(f"The study is: {repeat_command(traced.study, str(files[0]))}"))


def rerun(arguments: Namespace) -> int:
    """Train stored runs again, and say whether they match. Nothing is stored."""
    from cltune.store.tracing import stack_of, trace

    with _opened(arguments) as store:
        runs = [(traced, *stack_of(store, traced.record)) for traced in trace(store, arguments.run)]

    from cltune.cli.tracing import matches, rerun_text, rerun_total
    from cltune.study.rerun import Rerun, code_named

    if code := dict.fromkeys(name for traced, stacked, _ in runs for name in code_named(traced, stacked)):
        _confirm(
            f"This runs code that the study names: {', '.join(code)}. `cltune show "
            f"{runs[0][0].record.key[:8]}` prints it. Go on only if you trust whoever made the study.",
            arguments.yes,
        )
    again: dict[str, RunRecord] = {}
    with tempfile.TemporaryDirectory(prefix="cltune-") as scratch:
        trainer = Rerun(store.location, Path(scratch), arguments.device, arguments.set)
        for traced, stacked, stack in runs:
            if traced.record.key not in again:
                if stacked[1:]:
                    print(f"Training a stack of {len(stacked)} runs, as it was trained.", file=sys.stderr)
                again |= trainer.train(traced, stacked, stack)
            print(rerun_text(traced.record, again[traced.record.key]), flush=True)
    pairs = [(traced.record, again[traced.record.key]) for traced, *_ in runs]
    if pairs[1:]:
        print(rerun_total(pairs))
    return 0 if all(matches(*pair) for pair in pairs) else NO_MATCH


def rename(arguments: Namespace) -> None:
    """Give a stored study another name."""
    from cltune.config.layers import checked_name
    from cltune.store import housekeeping

    new = checked_name(arguments.new, "NEW")
    with _opened(arguments, writing=True) as store:
        housekeeping.rename(store, arguments.name, new)
        imported = store.study(new).imported is not None
    advice = " Change `name` in its study file too, or the next `run` stores the old name again."
    print(f"{arguments.name} is now {new}.{'' if imported else advice}")


def remove(arguments: Namespace) -> None:
    """Remove a stored study, and the runs that no other study uses. It asks first."""
    from cltune.store import housekeeping

    name = arguments.name
    with _opened(arguments, writing=True) as store, store.coordinating(name):
        own, shared = housekeeping.own_runs(store, name)
        kept = f" {len(shared):,} more stay, as another study uses them." if shared else ""
        _confirm(
            f"This removes {name} for good: {len(store.revisions(name))} revision(s) and {len(own):,} runs."
            + kept,
            arguments.yes,
        )
        print(f"Removed {name} and {housekeeping.remove(store, name):,} runs.{kept}")


def pack(arguments: Namespace) -> None:
    """Write studies, with their runs and code, to one file that any command takes as --storage."""
    from cltune.store import copying
    from cltune.store.location import plain_name

    file = (arguments.out or Path(f"{plain_name(arguments.name[0])}.db")).expanduser()
    with _opened(arguments) as store:
        copied = copying.pack(store, arguments.name, file)
    print(f"Wrote {file}, with {copied.added:,} runs in {file.stat().st_size / 1e6:,.1f} MB.")
    print(f"To open it: {shlex.join(['cltune', 'report', arguments.name[0], '--storage', str(file)])}")


def merge(arguments: Namespace) -> None:
    """Add the studies and runs of another storage or a packed file to this one, without duplicates."""
    from cltune.report.escaping import for_terminal
    from cltune.store import copying
    from cltune.store.location import Location
    from cltune.store.queries import Store

    location = Location.of(arguments.storage)
    with closing(Store(Location.of(arguments.source), create=False)) as source:
        for name in arguments.name:
            source.study(name)
        if str(source.location) == str(location):
            raise CltuneError(f"{location} cannot be merged into itself. Give another with --storage.")
        with closing(Store(location, create=True)) as target:
            copied = copying.merge(source, target, arguments.name)
    print(f"Added {copied.added:,} runs, and {copied.shared:,} were here already.")
    for name, merged in copied.studies.items():
        for study, was in merged.added:
            print(for_terminal(f"{name}: its revision {was} is revision {study.revision} here."))
        if merged.repeated:
            print(
                for_terminal(
                    f"{name}: your revision {merged.repeated} stays the default, as revision "
                    f"{max(merged.written)}. `cltune export {shlex.quote(name)} --revision N` prints another."
                )
            )
    if copied.differing:
        print(
            f"{len(copied.differing):,} runs have other results there, by at most "
            f"{max(copied.differing):.2f} points of FAA. Each side's revisions go on showing their own."
        )


def _opened(arguments: Namespace, writing: bool = False) -> "closing[Store]":
    """A storage that exists."""
    from cltune.store.location import Location
    from cltune.store.queries import Store

    location = Location.of(arguments.storage, getattr(arguments, "files", None))
    if writing:
        Store(location, create=False).close()
    return closing(Store(location, create=writing))


def _confirm(warning: str, given: bool) -> None:
    from cltune.report.escaping import for_terminal

    if given:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise CltuneError(f"{for_terminal(warning)} To agree, add --yes.")
    print(f"{for_terminal(warning)} Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CltuneError("Nothing was done.")
