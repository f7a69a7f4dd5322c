"""What a start of a study came to."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cltune.store.queries import Store
from cltune.store.revisions import shrinking
from cltune.store.rows import StudyRow
from cltune.study.up_to_date import Stamp

if TYPE_CHECKING:
    from cltune.report.analysis import StudyAnalysis


@dataclass(frozen=True)
class Summary:
    """trained, reused: runs with a result. failed: the others' keys, FWT references included.

    waiting: the arms that were not asked for, and lack runs. stamp: if the study is whole.
    """

    analysis: "StudyAnalysis"
    trained: int
    reused: int
    failed: list[str]
    waiting: list[str]
    stamp: Stamp | None = None

    @classmethod
    def without_training(cls, store: Store, study: StudyRow, stamp: Stamp) -> "Summary":
        runs = {key for trial in store.trials(study, interim=True) for key in trial.keys}
        return cls(stored_analysis(store, study), 0, len(runs), [], [], stamp)


def stored_analysis(store: Store, study: StudyRow) -> "StudyAnalysis":
    from cltune.report.analysis import StudyAnalysis
    from cltune.store.loading import read_results

    return StudyAnalysis(replace(read_results(store, study.name), warnings=tuple(shrinking(store, study))))
