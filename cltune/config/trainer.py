"""Reads [trainer], the table of an arm that brings its own trainer."""

import glob
import inspect
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from cltune.errors import OptionError, suggest
from cltune.options import accepts, options_of, parameters_of
from cltune.outside.command import OWN, filled, placeholders
from cltune.outside.named import paths_in
from cltune.plugins.catalogue import Catalogue
from cltune.plugins.guard import guarded
from cltune.plugins.inputs import Inputs
from cltune.plugins.opened import MOST_FILES
from cltune.plugins.plugin import forget_plugins
from cltune.plugins.source_code import with_imports
from cltune.spec import Component, OutsideSpec, OutsideTrainer, RunSpec
from cltune.support.coercion import coerce, resolve, settled
from cltune.support.content import by_content

_CODE = (
    ".py",
    ".sh",
    ".bash",
    ".r",
    ".jl",
    ".js",
    ".m",
    ".lua",
    ".yaml",
    ".yml",
    ".toml",
    ".json",
    ".cfg",
    ".ini",
)
_SCALARS = (bool, int, float, str)


def read_trainer(
    given: Mapping[str, Any], folder: Path, code: Catalogue, inputs: Inputs, unused: dict[str, str]
) -> OutsideTrainer:
    options = dict(given)
    name, command, depends = (
        options.pop("name", None),
        options.pop("command", None),
        options.pop("depends", ()),
    )
    if name is not None and command is not None:
        raise OptionError("trainer.command", "cannot go with trainer.name. Give one of them.")
    if key := min(options.keys() & {"seed", "order"}, default=None):
        raise OptionError(
            f"trainer.{key}", f"is given by cltune. List the values as {key}s = […] at the top of the file."
        )
    depended = list(_dependencies(coerce(depends, tuple[str, ...], "trainer.depends"), folder))
    function, arguments, scripts, implied = None, None, [], tuple[str, ...]()
    if command is None:
        if ":" not in (name := coerce(name, str, "trainer.name").strip()):
            raise OptionError(
                "trainer.name",
                'must name a function, as in "train.py:run". A program goes in trainer.command.',
            )
        function = Component("trainer", name, (), code.plugin(name, folder, "trainer.name"))
        options = _function_options(function, options, folder, unused)
        mentioned = [own.default for name, own in options_of(function.factory).items() if name not in options]
        implied = _repeated_defaults(function, options, folder)
    else:
        arguments = _arguments(command)
        options = _command_options(arguments, options, unused)
        program, *rest = filled(arguments, options)
        scripts = list(_named_files((program, *rest), folder))
        mentioned = [argument.rpartition("=")[2] for argument in rest]
        mentioned += [program] if _is_own_program(program) else []
    # An option of the type Path is in the key by its content already.
    texts = [value for value in options.values() if not isinstance(value, Path)]
    named = [path for path in _option_files([*texts, *mentioned], folder) if not inputs.is_output(path)]
    files = [*depended, *(path for path in scripts if not inputs.is_output(path))]
    files += [path for path in named if path.suffix.lower() in _CODE]
    contents = tuple((path, by_content(path)) for path in dict.fromkeys([*files, *named]))
    # Code is stored with the study. Of other files, such as weights, only the hash is.
    keyed_as = tuple(code.script(path, content) if path in files else content for path, content in contents)
    pairs = tuple(sorted(options.items()))
    return OutsideTrainer(function, arguments, pairs, folder, contents, keyed_as, implied)


def takes_orders(spec: RunSpec) -> bool:
    command = spec.trainer.command if isinstance(spec, OutsideSpec) else None
    return not command or any(name in ("order", "classes") for name, _ in placeholders(command))


def _function_options(
    function: Component, given: dict[str, Any], folder: Path, unused: dict[str, str]
) -> dict[str, Any]:
    if missing := [name for name in ("seed", "order") if not accepts(function.factory, name)]:
        raise OptionError("trainer.name", f"{function.name} must take the argument {missing[0]!r}.")
    if name := min(
        {"name", "command", "depends", "timeout"} & options_of(function.factory).keys(), default=None
    ):
        raise OptionError(
            "trainer.name",
            f"{function.name} would never get its {name!r}, as trainer.{name} is cltune's. Rename it.",
        )
    takes = _without_draw(function.factory)
    spelling = {name.lower(): name for name in options_of(takes)}
    for key in [key for key in given if not accepts(takes, spelling.get(key, key))]:
        unused[f"trainer.{key}"] = f"{function.name} has no such argument. {suggest(key, spelling)}"
    taken = {spelling.get(k, k): _plain(v, k) for k, v in given.items() if f"trainer.{k}" not in unused}
    resolved = resolve(takes, taken, "trainer", folder)
    # A default such as a class is left to the function, whose source stands for it.
    return {name: value for name, value in resolved.items() if name in taken or isinstance(value, _SCALARS)}


def _repeated_defaults(function: Component, options: Mapping[str, Any], folder: Path) -> tuple[str, ...]:
    """The options that would not be in a run's key, had they been left out."""
    known = options_of(function.factory)
    return tuple(
        name
        for name, value in options.items()
        if name in known
        and not isinstance(value, _SCALARS)
        and isinstance(default := known[name].default, list | tuple | None)
        and repr(value) == repr(settled(default, folder))
    )


@cache
def _without_draw(function: Callable[..., Any]) -> Callable[..., Any]:
    """A stand-in with the function's other arguments.

    Only annotations are checked: a script's `alpha=1` does not mean whole numbers.
    """

    def stand_in() -> None: ...

    others = [
        parameter.replace(annotation=Any) if parameter.annotation is parameter.empty else parameter
        for name, parameter in parameters_of(function).items()
        if name not in ("seed", "order")
    ]
    vars(stand_in)["__signature__"] = inspect.Signature(others)
    return stand_in


def _arguments(command: Any) -> tuple[str, ...]:
    if (
        not isinstance(command, list)
        or not command
        or not all(type(part) in (str, int, float) for part in command)
    ):
        raise OptionError(
            "trainer.command",
            'must be a list with one entry for each argument, as in ["python", "main.py", "--seed", '
            '"{seed}"].',
        )
    return tuple(map(str, command))


def _command_options(
    command: tuple[str, ...], given: dict[str, Any], unused: dict[str, str]
) -> dict[str, Any]:
    wanted = placeholders(command)
    if key := min(given.keys() & set(OWN), default=None):
        raise OptionError(f"trainer.{key}", f"cltune fills in {{{key}}} itself. Rename this option.")
    for name, more in wanted:
        if name not in given and name not in OWN:
            raise OptionError(
                f"trainer.{name}",
                f"trainer.command has {{{name}}}, so set it or search it. {suggest(name, [*given, *OWN])}",
            )
        if not (more.isdecimal() and 0 < int(more) <= 100_000) if name == "classes" else more:
            raise OptionError(
                "trainer.command", "only {classes:N} takes something after a colon: the number of classes."
            )
    names = dict(wanted)
    if "seed" not in names:
        raise OptionError(
            "trainer.command", "must pass {seed} on, or all seeds would be one run, counted many times."
        )
    unused |= {
        f"trainer.{key}": f"would be ignored: trainer.command has no {{{key}}}."
        for key in given.keys() - names
    }
    return {key: _plain(value, key) for key, value in given.items() if key in names}


def _plain(value: Any, key: str) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_plain(item, key) for item in value)
    if not isinstance(value, bool | int | float | str):
        raise OptionError(f"trainer.{key}", "must be a number, text, true, false or a list of these.")
    return coerce(value, float, f"trainer.{key}") if isinstance(value, float) else value


def _named_files(arguments: tuple[str, ...], folder: Path) -> Iterator[Path]:
    """The scripts and configuration files among the arguments, with what they import from their folders."""
    program = arguments[0]
    if "{" not in program and not shutil.which(str(folder / program) if "/" in program else program):
        hint = " Use {python} for the Python that runs cltune." if program.startswith("python") else ""
        raise OptionError("trainer.command", f"there is no program {program!r} that can be run.{hint}")
    for before, argument in zip(("", *arguments), arguments, strict=False):
        text = argument.rpartition("=")[2]
        module = [f"{text.replace('.', '/')}{end}" for end in (".py", "/__main__.py") if before == "-m"]
        is_code = text.lower().endswith(_CODE) or (
            not before and "/" in text and not Path(text).is_absolute()
        )
        if not module and not is_code:
            continue
        for name in module or [text]:
            if os.path.isfile(path := folder / name):  # noqa: PTH113  (it does not raise for a name that is too long)
                yield from _imported(
                    path.resolve(), folder if module else path.resolve().parent, by_content(path)
                )
            elif not module and text.endswith(".py") and "{" not in text and before in (program, "-u"):
                raise OptionError("trainer.command", f"there is no file {path}.")


def _is_own_program(program: str) -> bool:
    """An interpreter is no part of the user's code, wherever it is installed."""
    name = Path(program).name
    return "/" in program and not name.startswith("python") and shutil.which(name) != program


def _option_files(values: Iterable[Any], folder: Path) -> Iterator[Path]:
    """The files that these values of options name, with what the Python files among them import."""
    for path in filter(os.path.isfile, paths_in(values, folder)):
        yield from _imported(path, path.parent, by_content(path))


@cache
def _imported(path: Path, root: Path, content: str) -> list[Path]:
    if path.suffix != ".py":
        return [path]
    sources = guarded(
        "trainer.command", lambda: list(with_imports(path, root, None, set())), f"in reading {path.name}, "
    )
    return [Path(file) for file, _ in sources]


def _dependencies(patterns: tuple[str, ...], folder: Path) -> Iterator[Path]:
    for pattern in patterns:
        found = glob.iglob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207  (it may be absolute)
        files = sorted(islice(filter(Path.is_file, (folder / name for name in found)), MOST_FILES + 1))
        if not 0 < len(files) <= MOST_FILES:
            raise OptionError(
                "trainer.depends",
                f"{pattern!r} must match from 1 to {MOST_FILES:,} files, as 'models/**/*.py' would.",
            )
        yield from files


def forget_files() -> None:
    """Forgets what scripts import, which may have changed since this process last looked."""
    _imported.cache_clear()
    forget_plugins()
