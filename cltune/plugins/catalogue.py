"""The user's code that one study names. Code that was stored with other comments keeps its runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from cltune.plugins.edits import edit_text, same_code
from cltune.plugins.plugin import Plugin, find_plugin
from cltune.plugins.source_code import read_source

MOST_SCRIPT_BYTES = 1_000_000


class Catalogue:
    """A study's plug-ins. earlier: those of stored studies, asked for only if this study has any.
    found: by the name that the study gives it; an outside trainer's script by its path.
    """

    def __init__(self, earlier: Callable[[], Iterable[Plugin]] = tuple) -> None:
        self._earlier = cache(earlier)
        self.found: dict[str, Plugin] = {}

    def plugin(self, reference: str, folder: Path, key: str) -> Plugin:
        if reference not in self.found:
            self.found[reference] = self._keyed_as_before(find_plugin(reference, folder, key))
        return self.found[reference]

    def script(self, path: Path, content: str) -> str:
        """What stands in a run's key for an outside trainer's file, given the hash of its content."""
        if str(path) not in self.found:
            if path.stat().st_size > MOST_SCRIPT_BYTES:
                return content
            try:
                script = Plugin("", ((str(path), read_source(path)),), None, content)
            except (SyntaxError, ValueError):  # it is no text
                return content
            self.found[str(path)] = self._keyed_as_before(script) if path.suffix == ".py" else script
        return self.found[str(path)].identity

    def _keyed_as_before(self, plugin: Plugin) -> Plugin:
        for old in self._earlier():
            if old.attribute == plugin.attribute and same_code(old.sources, plugin.sources):
                return plugin if old.identity == plugin.identity else replace(plugin, keyed_as=old.identity)
        return plugin


def edits_between(old: Mapping[str, Plugin], new: Mapping[str, Plugin]) -> Iterator[str]:
    """For each plug-in of both that has other runs now, the files and the definitions that differ."""
    for name in (name for name in new if name in old and old[name].identity != new[name].identity):
        before, after = ({Path(path).name: text for path, text in own[name].sources} for own in (old, new))
        edits = [edit_text(file, before.get(file, ""), after.get(file, "")) for file in after | before]
        yield " and ".join(filter(None, edits)) or name
