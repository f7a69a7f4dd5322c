"""The content of the report: for each group of arms, its findings, tables and figures in reading order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count

from cltune.report.analysis import MOST_ARMS_IN_FULL, StudyAnalysis
from cltune.report.answers import NOTE, QUESTIONS, SEEDS_OR_ORDERS, answers
from cltune.report.figures.canvas import Figure, file_name
from cltune.report.figures.marks import on_one_scale
from cltune.report.paper_columns import columns_of
from cltune.report.paper_tables import hyperparameter_table
from cltune.report.questions import (
    conditions,
    cost,
    curves,
    differences,
    embeddings,
    learning,
    orders,
    pareto,
    scores,
    setting,
    spread,
    variance,
    weights,
)
from cltune.report.questions.condition_maps import loss_maps, score_against_shared_loss, scores_by_condition
from cltune.report.questions.condition_transfer import transfer_tables
from cltune.report.questions.probes import probed
from cltune.report.questions.sensitivity import on_matters, on_pairs
from cltune.report.questions.tuning_curve import on_tuning, tuning_in_brief, tuning_plot, tuning_tables
from cltune.report.questions.verdicts import sentence
from cltune.report.robustness_table import spread_table
from cltune.report.sensitivity_tables import lambda_table, loss_plot, sensitivity_table
from cltune.report.table_text import Table
from cltune.report.wording import chosen_in, group_title, held_text, listed
from cltune.results.arms import ArmRuns
from cltune.results.conditions import Condition, level_text
from cltune.results.groups import Group
from cltune.results.scores import is_objective

PARTS = WINS, TUNING, KEYS, CHANCE, COST, TRAINING = (
    "Which wins?",
    "What does tuning buy?",
    "Which keys matter?",
    SEEDS_OR_ORDERS,
    "What does it cost?",
    "How did it train?",
)


@dataclass(frozen=True)
class Section:
    """Some tables and figures. question: their part of the report, or nothing for the first screen.

    One with a title is folded under it. One without leads its part, with a figure and a few sentences.
    """

    question: str
    title: str
    tables: list[Table] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Chapter:
    """All about one group. errors: by arm, its first failure."""

    title: str
    sections: list[Section]
    errors: dict[str, str]

    @property
    def figures(self) -> list[Figure]:
        return [figure for section in self.sections for figure in section.figures]


def chapters(analysis: StudyAnalysis) -> list[Chapter]:
    taken = set[str]()

    def named_apart(figure: Figure, number: int, condition: Condition) -> Figure:
        name = "-".join([figure.name, *(file_name(level_text(value)) for value in condition.values())])
        name = next(
            own for own in chain([name], (f"{name}-{n}" for n in count(max(number, 2)))) if own not in taken
        )
        taken.add(name)
        return replace(figure, name=name)

    made: list[tuple[int, Chapter, Condition]] = []
    made += [(1, _across(analysis), {})] if analysis.results.has_conditions else []
    made += [(n, _chapter(group, analysis), group.condition) for n, group in enumerate(analysis.groups, 1)]
    found = []
    for number, chapter, condition in made:
        sections = [
            replace(section, figures=[named_apart(f, number, condition) for f in section.figures])
            for section in chapter.sections
        ]
        found.append(replace(chapter, sections=sections))
    return found


def _across(analysis: StudyAnalysis) -> Chapter:
    groups, chosen = analysis.groups, hyperparameter_table(columns_of([analysis]))
    transfers, shared = transfer_tables(conditions.families(groups)), list(score_against_shared_loss(groups))

    def said(question: str) -> list[str]:
        answered = (answer for answer in conditions.across(analysis) if answer[1] == question)
        return [f"{arm}: {text}" if arm else text for arm, _, text in answered]

    sections = [
        Section("", "", figures=list(scores_by_condition(groups))),
        Section(WINS, "", notes=said(conditions.RANKING)),
        Section(WINS, conditions.ON_AVERAGE, notes=said(conditions.ON_AVERAGE)),
        Section(TUNING, "", [chosen], shared),
        Section(TUNING, conditions.ONE_SETTING, transfers, notes=said(conditions.ONE_SETTING)),
        Section(KEYS, "What each value loses", figures=on_one_scale(loss_maps(groups))),
    ]
    return Chapter(conditions.TITLE, _with_content(sections), {})


def _chapter(group: Group, analysis: StudyAnalysis) -> Chapter:
    picture, others = _curves(group)
    parts = [_wins, _tuning, _keys, _chance]
    parts += [] if is_objective(group.score) else [_cost, _training]  # Optuna keeps neither updates nor tasks
    sections = [Section("", "", figures=picture), *(one for part in parts for one in part(analysis, group))]
    sections.append(Section(KEYS, "More curves", figures=others))
    sections = [replace(s, figures=[_told(one, group, group.arms) for one in s.figures]) for s in sections]
    errors = {arm.name: error for arm in group.arms if (error := analysis.samples.first_error(arm))}
    return Chapter(group_title(group), _with_content(sections), errors)


def _with_content(sections: Iterable[Section]) -> list[Section]:
    found = (replace(section, tables=[one for one in section.tables if one.rows]) for section in sections)
    return [section for section in found if section.tables or section.figures or section.notes]


def _told(figure: Figure, group: Group, arms: Sequence[ArmRuns]) -> Figure:
    """With what it holds fixed."""
    if "Held fixed: " in figure.caption:
        return figure
    figure = figure.traceable()
    return replace(figure, caption=f"{figure.caption} {held_text(arms, group.benchmark)}")


def _each_arm(group: Group, draw: Callable[[ArmRuns], Iterable[Figure]]) -> list[Figure]:
    return [_told(figure, group, [arm]) for arm in group.arms for figure in draw(arm)]


def _curves(group: Group) -> tuple[list[Figure], list[Figure]]:
    """The first screen's picture, if any key is searched, and the other curves over keys."""
    by_key, relative = list(curves.sensitivity_curves(group)), list(curves.relative_curves(group))
    firsts = [arm.weights[0] for arm in group.arms if arm.winner is not None and arm.weights]
    # Arms that mostly tune different weights share no other figure.
    shared = not firsts or 2 * firsts.count(firsts[0]) > len(firsts)
    found = [*by_key, *relative] if shared else [*relative, *by_key]
    return found[:1], [*found[1:], *curves.retuned_curves(group)]


def _answers(analysis: StudyAnalysis, group: Group, part: str, question: str) -> Section:
    rows = [[arm.name, said] for arm in group.ranked if (said := answers(analysis, arm).get(question))]
    return Section(part, "Each arm's answer", [Table("", ["arm", question], rows, ("arm", question), NOTE)])


def _wins(analysis: StudyAnalysis, group: Group) -> Iterator[Section]:
    said = list(filter(None, [*differences.on_outcomes(analysis, group), chosen_in(group)]))
    yield Section(WINS, "", figures=list(differences.against_the_best(analysis, group)), notes=said)
    twins = analysis.by_each_score(group)
    verdicts = [sentence(found, own) for own, twin in twins for found in own.within(twin)]
    yield Section(WINS, "Every comparison", [], list(differences.every_pair(analysis, group)), verdicts)
    overview = [scores.overview_table(group), replace(scores.scores_table(group), title="All scores")]
    tables = overview[:1] if is_objective(group.score) else overview
    yield Section(WINS, "Scores", tables, notes=list(scores.on_divergence(group)))


def _tuning(analysis: StudyAnalysis, group: Group) -> Iterator[Section]:
    if not is_objective(group.score):  # the curve is in points of a test score
        said = list(filter(None, [tuning_in_brief(analysis, group)]))
        yield Section(TUNING, "", figures=list(tuning_plot(analysis, group)), notes=said)
        tables, contests = list(tuning_tables(analysis, group)), list(on_tuning(analysis, group))
        yield Section(TUNING, "By number of trials", tables, notes=contests)
    yield _answers(analysis, group, TUNING, QUESTIONS[0])
    around = [item for arm in group.arms for item in setting.plateaus(analysis, arm)]
    tuned = [arm for arm in group.arms if arm.keys and arm.winner is not None]
    settings = [setting.plateau_table(around, analysis.margin)] if around and analysis.margin else []
    settings += [setting.settings_table(tuned)] if tuned else []
    yield Section(TUNING, "Each setting", settings, on_one_scale(_each_arm(group, curves.pair_maps)))
    fronts = [pareto.pareto_table(a) for a in group.arms if a.info.objectives[1:] and a.winner is not None]
    yield Section(TUNING, "Trade-offs", fronts, list(pareto.pareto_plots(group)))


def _keys(analysis: StudyAnalysis, group: Group) -> Iterator[Section]:
    # An untuned arm has only seeds and orders to share its variance, and [robustness] says more about those.
    keyed = [arm for arm in group.arms if arm.keys or not group.has_robustness]
    shares = list(filter(None, map(variance.variance_shares, keyed)))
    said = list(on_matters(analysis, group))
    said += variance.on_keys([own for own in shares if own.arm in group.ranked[:MOST_ARMS_IN_FULL]])
    yield Section(KEYS, "", figures=list(loss_plot(analysis, group)), notes=said)
    yield _answers(analysis, group, KEYS, QUESTIONS[1])
    off = [sensitivity_table(analysis, group), lambda_table(analysis, group)]
    pairs = [*on_pairs(analysis, group), *on_pairs(analysis, group, weights=False)]
    yield Section(KEYS, "At 4 times off", off, notes=pairs)
    surrogates = {arm: found for arm in group.arms if (found := variance.surrogate_of(arm))}
    importance = [*variance.variance_bars(shares), *variance.surrogate_figures(surrogates)]
    tables, withheld = [variance.variance_table(shares)] if shares else [], variance.on_withheld(surrogates)
    yield Section(KEYS, "Shares of the variance", tables, importance, list(withheld))


def _chance(analysis: StudyAnalysis, group: Group) -> Iterator[Section]:
    figures, said = list(spread.share_plot(analysis, group)), list(spread.on_shares(analysis, group))
    yield Section(CHANCE, "", figures=figures, notes=said)
    yield _answers(analysis, group, CHANCE, QUESTIONS[2])
    if arms := probed(analysis, group):
        tables = [spread_table(analysis, group), spread.steadiness_table(analysis, group)]
        steadier = list(spread.on_steadiness(analysis, group))
        yield Section(CHANCE, "Which arm is steadier?", tables, list(spread.distributions(arms)), steadier)
        extremes, ranking = orders.extremes_table(analysis, group), list(orders.on_ranking(analysis, group))
        shuffled = (arm for arm in arms if spread.seeds_or_orders(analysis, arm).order_sd)
        why = [f"{arm.name}: {orders.positions_text(analysis, arm)}." for arm in shuffled]
        yield Section(CHANCE, "Which orders hurt?", [extremes], notes=[*ranking, *why])
    draws = [orders.draws_table(group, axis, analysis.samples) for axis in ("order", "seed")]
    maps = on_one_scale(_each_arm(group, curves.draw_map))
    yield Section(CHANCE, "Tuning's runs", draws, maps)


def _cost(analysis: StudyAnalysis, group: Group) -> Iterator[Section]:
    said = [*cost.on_cost(group), *_on_cost(group)]
    yield Section(COST, "", figures=list(cost.total_cost_plot(group)), notes=said)
    yield Section(COST, "Updates and time", [cost.cost_table(group)], list(cost.time_overhead(group)))


def _training(analysis: StudyAnalysis, group: Group) -> Iterator[Section]:
    samples = analysis.samples
    records = {
        arm: runs for arm in group.arms if (runs := [run for run in samples.headline(arm) if run.test])
    }
    figures, lacking = list(learning.training_figures(records)), list(_on_training(group, records))
    yield Section(TRAINING, "Task by task", figures=figures, notes=lacking)
    absolute = _each_arm(
        group, lambda arm: (*weights.weights_by_start(arm, samples), *weights.absolute_weights(arm, samples))
    )
    yield Section(TRAINING, "Learned weights", figures=[*weights.relative_weights(group, samples), *absolute])
    yield Section(TRAINING, "Task embeddings", figures=list(embeddings.hypernet_maps(records)))


def _on_cost(group: Group) -> Iterator[str]:
    if unknown := [arm.name for arm in group.ranked if not arm.rows["steps"].count()]:
        yield (
            f"The figures of cost leave out {listed(unknown)}. They need each run's number of updates, as "
            "`steps`."
        )


def _on_training(group: Group, records: learning.Records) -> Iterator[str]:
    if bare := [arm.name for arm in group.ranked if arm not in records]:
        yield (
            f"Accuracy by task and the accuracy matrices leave out {listed(bare)}. They need a matrix from "
            "each run, as `test`, and not only final scores."
        )
    if untraced := [arm.name for arm in group.ranked if not (arm in records and records[arm][0].traces)]:
        yield (
            f"Losses and weights over time leave out {listed(untraced)}. They need runs of cltune's own "
            "trainer."
        )


def figures_of(analysis: StudyAnalysis) -> dict[str, Figure]:
    return {figure.name: figure for chapter in chapters(analysis.labelled) for figure in chapter.figures}
