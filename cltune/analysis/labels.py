"""Other names for arms and keys, for display alone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from types import MappingProxyType

from cltune.results.conditions import name_under
from cltune.results.study import StudyResults

KEY_LABELS: ContextVar[Mapping[str, str]] = ContextVar("key labels", default=MappingProxyType({}))


@contextmanager
def relabelled(results: StudyResults) -> Iterator[StudyResults]:
    """The arms are renamed in the results. Keys and conditions change only in wording."""
    labels = results.labels
    names = {arm.contender: labels.get(arm.contender, arm.contender) for arm in results.arms}
    plan = results.verdict and replace(results.verdict, against=names.get(results.verdict.against or ""))
    arms = tuple(replace(arm, name=name_under(names[arm.contender], arm.condition)) for arm in results.arms)
    runs = results.runs.assign(arm=results.runs["arm"].map(names)) if labels else results.runs
    token = KEY_LABELS.set({**KEY_LABELS.get(), **labels})
    try:
        yield replace(results, arms=arms, runs=runs, verdict=plan, labels={})
    finally:
        KEY_LABELS.reset(token)
