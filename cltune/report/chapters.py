"""The content of the report: for each group of arms, its findings, tables and figures in reading order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count

from cltune.report.analysis import StudyAnalysis
from cltune.report.answers import QUESTIONS, SEEDS_OR_ORDERS, answers
from cltune.report.figures.canvas import Figure, file_name
from cltune.report.figures.marks import on_one_scale
from cltune.report.paper_columns import columns_of
from cltune.report.paper_tables import hyperparameter_table
from cltune.report.questions import (
    conditions,
    cost,
    curves,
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
from cltune.report.questions.differences import interval_plot, row_of
from cltune.report.questions.learned_weights import worth_text
from cltune.report.questions.probes import probed
from cltune.report.questions.sensitivity import on_pairs
from cltune.report.questions.tuning_curve import on_tuning, tuning_plot, tuning_tables
from cltune.report.robustness_table import spread_table
from cltune.report.sensitivity_tables import lambda_table, sensitivity_table
from cltune.report.summary import MOST_ARMS
from cltune.report.table_text import Table
from cltune.report.wording import chosen_in, group_title, held_text, listed
from cltune.results.arms import ArmRuns
from cltune.results.conditions import Condition, level_text
from cltune.results.groups import Group
from cltune.results.scores import is_objective

BETTER, COST, TRAINING = "Which is better?", "What did it cost?", "How did it train?"
PARTS = (BETTER, *QUESTIONS, COST, TRAINING)


@dataclass(frozen=True)
class Section:
    """Some tables and figures. question: their part of the report. folded: closed until asked for."""

    question: str
    title: str
    tables: list[Table] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    folded: bool = True


@dataclass(frozen=True)
class Chapter:
    """All about one group. errors: by arm, its first failure. answers: by arm and question."""

    title: str
    findings: list[str]
    sections: list[Section]
    errors: dict[str, str]
    answers: dict[str, dict[str, str]]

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
    sections = [
        Section(BETTER, "Scores", figures=list(scores_by_condition(groups)), folded=False),
        Section(QUESTIONS[0], "Chosen settings", [chosen] if chosen.rows else [], folded=False),
        Section(QUESTIONS[1], "One setting for all", transfers, shared, folded=False),
        Section(QUESTIONS[1], "What each value loses", figures=on_one_scale(loss_maps(groups)), folded=False),
    ]
    return Chapter(conditions.TITLE, [], [s for s in sections if s.tables or s.figures], {}, {})


def _chapter(group: Group, analysis: StudyAnalysis) -> Chapter:
    def told(figure: Figure, arms: Sequence[ArmRuns]) -> Figure:
        if "Held fixed: " in figure.caption:
            return figure
        figure = figure.traceable()
        return replace(figure, caption=f"{figure.caption} {held_text(arms, group.benchmark)}")

    def each_arm(draw: Callable[[ArmRuns], Iterable[Figure]]) -> list[Figure]:
        return [told(figure, [arm]) for arm in group.arms for figure in draw(arm)]

    results, samples = analysis.results, analysis.samples
    around = [item for arm in group.arms for item in setting.plateaus(analysis, arm)]
    # An untuned arm has only seeds and orders to share its variance, and [robustness] says more about those.
    keyed = [arm for arm in group.arms if arm.keys or not group.has_robustness]
    shares = list(filter(None, map(variance.variance_shares, keyed)))
    surrogates = {arm: found for arm in group.arms if (found := variance.surrogate_of(arm))}
    records = {
        arm: runs for arm in group.arms if (runs := [run for run in samples.headline(arm) if run.test])
    }
    by_key, relative = list(curves.sensitivity_curves(group)), list(curves.relative_curves(group))
    # Arms that tune different weights share no other figure.
    one_weight = len({arm.weights[0] for arm in group.arms if arm.winner is not None and arm.weights}) < 2
    by_key = [*by_key[:2], *relative, *by_key[2:]] if one_weight else [*relative, *by_key]
    tuned = [arm for arm in group.arms if arm.keys and arm.winner is not None]
    fronts = [pareto.pareto_table(a) for a in group.arms if a.info.objectives[1:] and a.winner is not None]
    overview = [scores.overview_table(group), replace(scores.scores_table(group), title="All scores")]
    overview = overview[:1] if is_objective(group.score) else overview
    settings = [setting.plateau_table(around, results.margin)] if around and results.margin else []
    settings += [setting.settings_table(tuned)] if tuned else []
    off = sensitivity_table(analysis, group), lambda_table(analysis, group)
    importance = [*variance.variance_bars(shares), *variance.surrogate_figures(surrogates)]
    draws = [table for axis in ("order", "seed") if (table := orders.draws_table(group, axis, samples)).rows]
    compared = [row_of(found, analysis) for found in analysis.within(group)]
    withheld = list(variance.on_withheld(surrogates))
    prices = [*cost.total_cost_plot(group), *cost.time_overhead(group)]
    absolute = each_arm(
        lambda arm: (*weights.weights_by_start(arm, samples), *weights.absolute_weights(arm, samples))
    )
    which, matters, survives = QUESTIONS
    differences = list(interval_plot(compared, results.margin, group.score))
    sections = [
        Section(BETTER, "Scores", overview),
        Section(BETTER, "Differences", figures=differences),
        Section(which, "Sensitivity", figures=by_key[:2], folded=bool(group.condition)),
        Section(
            which,
            "Other keys",
            figures=[*by_key[2:], *curves.retuned_curves(group), *on_one_scale(each_arm(curves.pair_maps))],
        ),
        Section(which, "Trade-offs", fronts, list(pareto.pareto_plots(group))),
        Section(
            matters,
            "At 4 times off",
            [t for t in off if t.rows],
            notes=list(on_pairs(analysis, group)),
            folded=bool(group.condition),
        ),
        Section(matters, "Each setting", settings),
        Section(
            matters,
            "Which keys matter?",
            [variance.variance_table(shares)] if shares else [],
            importance,
            withheld,
        ),
        Section(matters, "Learned weights", figures=[*weights.relative_weights(group, samples), *absolute]),
        *_robustness(group, analysis),
        Section(
            survives,
            "Orders in tuning",
            draws[:1],
            folded=group.has_robustness or len(results.arms if group.condition else group.arms) > MOST_ARMS,
        ),
        Section(
            survives,
            "Seeds, and each run, in tuning",
            draws[1:],
            on_one_scale(each_arm(curves.draw_map)),
        ),
        _tuning(group, analysis),
        Section(COST, "Updates and time", [cost.cost_table(group)], prices, list(_on_cost(group))),
        Section(
            TRAINING,
            "Task by task",
            figures=list(learning.training_figures(records)),
            notes=list(_on_training(group, records)),
        ),
        Section(TRAINING, "Task embeddings", figures=list(embeddings.hypernet_maps(records))),
    ]
    if is_objective(group.score):  # Optuna keeps neither updates nor tasks
        sections = [section for section in sections if section.question not in (COST, TRAINING)]
    sections = [replace(s, figures=[told(figure, group.arms) for figure in s.figures]) for s in sections]
    sentences = [
        *filter(None, [chosen_in(group)]),
        scores.on_arms(group),
        *filter(None, [worth_text(analysis, group)]),
        *variance.on_keys(shares),
        *scores.on_divergence(group),
        *filter(None, [scores.basis_note(group.arms)]),
    ]
    return Chapter(
        group_title(group),
        sentences,
        [section for section in sections if section.tables or section.figures or section.notes],
        {arm.name: error for arm in group.arms if (error := samples.first_error(arm))},
        {arm.name: said for arm in group.ranked if (said := answers(arm, analysis))},
    )


def _robustness(group: Group, analysis: StudyAnalysis) -> Iterator[Section]:
    if not (arms := probed(analysis, group)):
        return
    survives, figures = QUESTIONS[2], list(spread.distributions(arms))
    steadier, extremes = spread.steadiness_table(analysis, group), orders.extremes_table(analysis, group)
    spreads, said = [spread_table(analysis, group)], list(spread.on_steadiness(analysis, group))
    yield Section(survives, SEEDS_OR_ORDERS, spreads, figures, said, folded=bool(group.condition))
    yield Section(survives, "Which arm is steadier?", [steadier] if steadier.rows else [])
    ranking = list(orders.on_ranking(analysis, group))
    yield Section(survives, "Which order is worst?", [extremes] if extremes.rows else [], notes=ranking)
    shuffled = (arm for arm in arms if spread.seeds_or_orders(analysis, arm).order_sd)
    why = [f"{arm.name}: {orders.positions_text(analysis, arm)}." for arm in shuffled]
    yield Section(survives, "Which classes hurt, first or last?", notes=why)


def _tuning(group: Group, analysis: StudyAnalysis) -> Section:
    tables, figures = list(tuning_tables(analysis, group)), list(tuning_plot(analysis, group))
    return Section(COST, "What does tuning buy?", tables, figures, list(on_tuning(analysis, group)))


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
