"""Trains stored runs again from their own settings and the stored text of their code. It stores nothing."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cltune.config.conditions import read_entries
from cltune.config.data_fit import with_data
from cltune.config.file import parse_override, parsed_study_file
from cltune.config.layers import SECTIONS, read_layers, read_orders
from cltune.config.outline import read_outline
from cltune.config.settings import Reader
from cltune.engine.devices import devices_for
from cltune.engine.job import Job, JobResult
from cltune.engine.keys import trainings_of
from cltune.errors import CltuneError, OptionError
from cltune.plugins.catalogue import Catalogue
from cltune.results.conditions import name_under
from cltune.results.records import RunRecord
from cltune.spec import RunSpec, is_built_in
from cltune.store.location import Location
from cltune.store.stored_code import edits_since, folder_now, moved, write_files
from cltune.store.tracing import Traced
from cltune.workers.execute import LocalExecutor
from cltune.workers.worker import answer

_MOST_THREADS = 256


@dataclass(frozen=True)
class Rerun:
    """scratch: an empty folder for as long as it runs. overrides: as for `--set`, mostly to move a path."""

    location: Location
    scratch: Path
    device: str = "auto"
    overrides: Sequence[str] = ()

    def train(self, traced: Traced, stacked: Sequence[RunRecord], stack: int) -> dict[str, RunRecord]:
        """The runs of one job, by their stored keys."""
        reader = self._reader(traced)
        specs = {record.key: self._spec(traced, record, reader) for record in stacked}
        job, stored = Job(tuple(trainings_of(specs.values())), stack), traced.record.environment
        # The same device and threads round in the same way.
        device = devices_for(
            "cpu" if (self.device, stored.get("device")) == ("auto", "cpu") else self.device
        )[0]
        if not job.runs[0].built_in:
            with closing(LocalExecutor([device], 1, always_spawn=True)) as executor:
                ((_, answered),) = executor.map([replace(job, log=self.scratch / "output.log")])
        else:
            answered = answer(job, device, min(int(stored.get("threads", 1)), _MOST_THREADS))
        records = {record.key: record for record in JobResult.of(job, answered).records}
        return {key: records[spec.key] for key, spec in specs.items()}

    def _reader(self, traced: Traced) -> Reader:
        """It finds the stored plug-ins, whatever has become of their files."""
        study, origin = traced.study, traced.study.origin
        if not origin:
            return Reader(Path.cwd())
        folder = folder_now(origin, self.location)
        if "trainer.command" in traced.record.settings and (not folder or edits_since(origin, self.location)):
            folder = write_files(study, self.scratch / traced.record.key)[0].parent
        folder = folder or Path.cwd()
        catalogue = Catalogue(study.code.values)
        for name, plugin in study.code.items():
            if plugin.attribute and not plugin.module:
                sources = tuple((str(moved(path, origin, folder)), text) for path, text in plugin.sources)
                catalogue.found[name] = replace(plugin, sources=sources)
        return Reader(folder, catalogue)

    def _spec(self, traced: Traced, record: RunRecord, reader: Reader) -> RunSpec:
        settings = self._settings(traced, record, reader.folder)
        schedule = tuple(
            tuple((key, tuple(value) if isinstance(value, list) else value) for key, value in stage.items())
            for stage in record.settings.get("schedule", ())
        )
        (order,) = read_orders(
            [json.loads(record.order) if record.order[0] == "[" else record.order], "order"
        )
        configuration = reader.configure(settings)
        if key := min(configuration.unused.keys() & self._typed.keys(), default=""):
            raise OptionError(key, configuration.unused[key])
        spec = with_data(configuration.spec, (order,))
        if spec.fingerprint != record.fingerprint:
            raise CltuneError(
                f"The data here is not the run's: its fingerprint is {spec.fingerprint}, and the run's is "
                f"{record.fingerprint}. Give the same files with --set data.root=PATH."
            )
        return replace(
            spec, seed=record.seed, order=order, schedule=schedule, until=record.settings.get("until")
        )

    def _settings(self, traced: Traced, record: RunRecord, folder: Path) -> dict[str, Any]:
        stored = dict(_keys_of_its_arm(traced)) if not is_built_in(record.settings) else {}
        stored |= {key.lower(): v for key, v in record.settings.items() if key.partition(".")[0] in SECTIONS}
        if traced.study.corrections < 3:  # its data was split example by example
            stored = {"data.groups": False, "data.own_validation": False} | stored
        origin = traced.study.origin
        for key, value in stored.items():
            # Unlike Path.exists, this does not raise for text that cannot be a path.
            if origin and isinstance(value, str) and os.path.exists(now := moved(value, origin, folder)):  # noqa: PTH110
                stored[key] = str(now) if now.is_absolute() and not key.endswith(".name") else value
        root = stored.get("data.root")
        if root and "data.root" not in self._typed and not os.path.exists(folder / root):  # noqa: PTH110
            raise CltuneError(f"The run's data was in {root}, which is not here. Add --set data.root=PATH.")
        return stored | self._typed

    @property
    def _typed(self) -> dict[str, Any]:
        typed = {}
        for path, value in map(parse_override, self.overrides):
            if len(path) != 2 or path[0] not in SECTIONS:
                raise OptionError("--set", f"{'.'.join(path)} is no setting of one run, as data.root is.")
            is_path = path[1] in ("root", "weights") and isinstance(value, str)
            typed[".".join(path)] = os.path.abspath(os.path.expanduser(value)) if is_path else value  # noqa: PTH100, PTH111
        return typed


def code_named(traced: Traced, records: Sequence[RunRecord]) -> list[str]:
    """All of the user's that training these runs would import or start."""
    named: list[tuple[str, Any]] = [pair for record in records for pair in record.settings.items()]
    named += _keys_of_its_arm(traced) if not all(is_built_in(r.settings) for r in records) else ()
    return list(dict.fromkeys(filter(None, (_code_in(key.lower(), value) for key, value in named))))


def _code_in(key: str, value: Any) -> str:
    if key == "trainer.command":
        return json.dumps(value, ensure_ascii=False)
    return str(value) if key.endswith((".name", ".features")) and ":" in str(value) else ""


def _keys_of_its_arm(traced: Traced) -> Iterator[tuple[str, Any]]:
    """Another trainer's record has its options, but not its benchmark or the files that it depends on."""
    if not traced.study.source:
        raise CltuneError(f"The run {traced.record.key} has no study file, so nothing says how to train it.")
    study, (trial, *_) = traced.uses[0]
    file = parsed_study_file(Path("study.toml"), study.source, study.overrides)
    _, top, arms = read_layers(file)
    for entry in read_entries(file, top, arms):
        if name_under(entry.contender, entry.condition) == trial.arm:
            settings: Mapping[str, Any] = read_outline(entry.above, entry.own).settings
            yield from (pair for pair in settings.items() if pair[0].startswith(("data.", "trainer.depends")))
