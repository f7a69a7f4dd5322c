"""The frozen description of one run, and the key under which its result is stored."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from cltune import registry
from cltune.errors import OptionError
from cltune.options import (
    Bounds,
    Count,
    Decay,
    Fraction,
    Implied,
    Index,
    Late,
    NonNegative,
    Positive,
    Proportion,
    Share,
    keyed,
    parameters_of,
)
from cltune.plugins.opened import listening
from cltune.plugins.plugin import Plugin
from cltune.support.content import by_content

# Raise this when a change alters what runs compute beyond rounding. Every run then gets a new key.
ALGORITHM = 1
# Raise this and the storage format instead when a fix changes only some runs: see store/corrections.py.
CORRECTIONS = 3

Order = Literal["natural", "standard"] | int | tuple[int | str, ...]
Pairs = tuple[tuple[str, Any], ...]
Normalize = bool | tuple[tuple[float, ...], tuple[Positive, ...]]  # or each channel's mean and deviation


@dataclass(frozen=True)
class Features:
    """The frozen backbone of `data.features`. name: as the user gave it. size: of the images that it gets."""

    name: str
    model: "Component"
    size: int | None
    precision: str

    def settings(self) -> dict[str, Any]:
        keys = {"features": self.name, "features_size": self.size, "features_precision": self.precision}
        unnormalized = not self.model.plugin and dict(self.model.options).get("normalize") is False
        return keys | {"features_normalize": False} if unnormalized else keys


@dataclass(frozen=True)
class InputOptions:
    """The keys of [data] that say how the user's own inputs are read. What is unset follows a rule.

    scale: the inputs are divided by it. raw: they keep their own shape and values, as no images do.
    groups: the column or array that names them, or false if any example may be on either side of a split.
    own_validation: validation data that comes with the inputs is used as it is.
    """

    scale: Positive | None = None
    raw: bool | None = None
    groups: bool | str = True
    own_validation: bool = True


@dataclass(frozen=True)
class Component:
    """A data source, model, method or weighting, with all its options.

    features, input_options: of a data source. integers: a model that is given its inputs as whole numbers.
    tokenizer: of a source of text, the name and revision of the model whose tokens it gives.
    """

    kind: str
    name: str
    options: Pairs = ()
    plugin: Plugin | None = None
    features: Features | None = None
    input_options: InputOptions = InputOptions()
    integers: bool = False
    tokenizer: tuple[str, str] | None = None

    @property
    def factory(self) -> Callable[..., Any]:
        if self.plugin:
            return self.plugin.load()
        return registry.import_attribute(registry.BUILT_IN[self.kind][self.name])

    @property
    def has_lora(self) -> bool:
        return not self.plugin and bool(dict(self.options).get("lora"))

    def build(self, input_shape: tuple[int, ...] | None = None) -> Any:
        """A model gets `input_shape` if it has an argument of that name."""
        factory = self.factory
        known = {"input_shape": input_shape, "input_options": self.input_options}
        supplied = {name: value for name, value in known.items() if value and name in parameters_of(factory)}
        with listening(self.plugin.digest) if self.plugin and self.kind != "data" else nullcontext():
            return factory(**supplied, **dict(self.options))

    def identity(self) -> list[Any]:
        options = keyed(self.factory, dict(self.options))
        content = {name: by_content(value) for name, value in options.items()}
        return [self.plugin.identity if self.plugin else self.name, content]


@dataclass(frozen=True)
class Split:
    """The keys of [data] that turn a data set into a sequence of tasks.

    task_sizes: the classes in each task, where `tasks` was given as a list.
    """

    scenario: Literal["class", "task", "domain"] = "class"
    tasks: Count = 5
    validation: Fraction = 0.1
    normalize: Normalize = False
    augment: bool = False
    permute: bool = False
    per_class: Count | None = None
    split_seed: Index = 0
    blurry: Share | None = None
    disjoint: Late[Proportion] = 0.5
    imbalance: Late[Annotated[float, Bounds(ge=1)]] = 1.0
    flip: Late[bool] = True
    task_sizes: tuple[int, ...] | None = None

    def as_benchmark(self) -> "Split":
        """Without what each contender may choose for itself."""
        return replace(self, augment=False, flip=True, normalize=False)


# The keys of [data], or how they begin, that each contender may choose without changing the benchmark.
CONTENDERS_DATA_KEYS = ("data.augment", "data.flip", "data.normalize", "data.features")


@dataclass(frozen=True)
class Train:
    """The keys of [train]. A study's defaults for some depend on the rest: see config/defaults.py."""

    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: Positive = 0.1
    batch_size: Count = 32
    epochs: Count = 1
    steps: Count | None = None
    momentum: Decay = 0.0
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    weight_decay: NonNegative = 0.0
    lr_milestones: tuple[Positive, ...] = ()
    lr_decay: tuple[Positive, ...] = (0.1,)
    ema: Fraction | None = None
    eval_every: Count | None = None
    precision: Literal["float32", "float64", "tf32", "bf16"] = "float32"
    head: Late[Literal["full", "growing"]] = "full"
    nesterov: Late[bool] = False
    schedule: Late[Literal["constant", "cosine"]] = "constant"
    warmup: Late[NonNegative] = 0.0
    eval_ahead: Late[bool] = False
    head_lr: Positive | None = None
    # It acts by lowering `ema` before a key is made.
    ema_limit: Annotated[bool, Implied(lambda options: options["ema_limit"])] = True

    def __post_init__(self) -> None:
        if self.lr_milestones and self.schedule == "cosine":
            raise OptionError("train.schedule", "cannot go with train.lr_milestones. Give one of them.")
        if self.warmup and not self.steps and self.warmup >= self.epochs:
            raise OptionError("train.warmup", f"is in epochs, and must be below train.epochs, {self.epochs}.")
        if self.lr_milestones and len(self.lr_decay) not in (1, len(self.lr_milestones)):
            raise OptionError("train.lr_decay", "needs one factor, or one for each of train.lr_milestones.")

    def ignored(self) -> dict[str, str]:
        ignored = {"betas": "SGD has no betas. Use train.momentum."}
        if self.optimizer != "sgd":
            ignored = dict.fromkeys(("momentum", "nesterov"), "Adam has no momentum. Use train.betas.")
        elif not self.momentum:
            ignored["nesterov"] = "it needs train.momentum."
        if self.steps:
            ignored["epochs"] = "train.steps sets the length of a task. Give only one of them."
        elif self.lr_milestones and min(self.lr_milestones) >= self.epochs:
            reason = f"a task ends at epoch {self.epochs}, before any milestone. They may be fractions."
            ignored |= {"lr_milestones": reason, "lr_decay": reason}
        if not self.lr_milestones:
            ignored["lr_decay"] = "the rate decays only at train.lr_milestones. Set those too."
        return ignored


@dataclass(frozen=True)
class RunSpec:
    """Everything that decides a run's result.

    fingerprint: of the data. It stands for `data` in the key, so moving the files changes nothing.
    schedule: for each task, `lambda.*` and `train.*` settings that hold during that task only.
    until: stop after this many tasks. first: keys of [train] that differ during the first task.
    inputs: stands for the files that its `code` reads by itself, once any of those has been edited.
    """

    data: Component
    fingerprint: str
    split: Split
    model: Component
    method: Component
    weighting: Component
    train: Train
    lambdas: Pairs
    seed: int = 0
    order: Order = "natural"
    schedule: tuple[Pairs, ...] = ()
    until: int | None = None
    first: Pairs = ()
    inputs: str | None = None
    built_in: ClassVar[bool] = True

    @property
    def has_data(self) -> bool:
        """Whether it names its data, which an outside trainer need not."""
        return bool(self.data.name)

    @property
    def tasks(self) -> int:
        return self.until or self.split.tasks

    @property
    def plugins(self) -> list[Plugin]:
        return [part.plugin for part in (self.method, self.weighting, self.model) if part.plugin]

    @property
    def code(self) -> str | None:
        """Stands for the user's code that trains it, if there is any."""
        return digest([plugin.identity for plugin in self.plugins]) if self.plugins else None

    @cached_property
    def key(self) -> str:
        return digest(self.identity())

    def identity(self) -> dict[str, Any]:
        return _without_unset(
            {
                "algorithm": ALGORITHM,
                "data": self.fingerprint,
                "split": keyed(Split, vars(self.split)),
                "model": self.model.identity(),
                "method": self.method.identity(),
                "weighting": self.weighting.identity(),
                "train": keyed(Train, vars(self.train)),
                "lambdas": dict(self.lambdas),
                "seed": self.seed,
                "order": self.order,
                "schedule": [dict(stage) for stage in self.schedule] or None,
                "until": self.until,
                "inputs": self.inputs,
                "first": {k: value for k, value in self.first if value != getattr(self.train, k)} or None,
            }
        )

    def repeated(self, draws: Iterable[tuple[int, Order]]) -> list["RunSpec"]:
        return [replace(self, seed=seed, order=order) for seed, order in draws]

    def during(self, task: int) -> "RunSpec":
        """The settings in force during one task, as a spec with no schedule."""
        stage = dict(self.schedule[task]) if task < len(self.schedule) else {}
        train = dict(() if task else self.first) | {
            key.removeprefix("train."): value for key, value in stage.items() if key.startswith("train.")
        }
        lambdas = tuple((term, stage.get(f"lambda.{term}", value)) for term, value in self.lambdas)
        return replace(
            self, train=replace(self.train, **train), lambdas=lambdas, schedule=(), until=None, first=()
        )

    def stopped_after(self, tasks: int) -> "RunSpec":
        return replace(self, until=tasks if tasks < self.split.tasks else None)

    def settings(self) -> dict[str, Any]:
        """Every setting under its study-file key, as JSON values."""
        settings: dict[str, Any] = {}
        for part in (self.data, self.model, self.method, self.weighting):
            settings |= {f"{part.kind}.{name}": value for name, value in (("name", part.name), *part.options)}
        data = vars(self.split) | {
            k: v for k, v in vars(self.data.input_options).items() if v != getattr(InputOptions, k)
        }
        data["tasks"] = data.pop("task_sizes") or self.split.tasks
        data |= self.data.features.settings() if self.data.features else {}
        train = vars(self.train) | {f"first_{name}": value for name, value in self.first}
        for section, values in (("data", data), ("train", train)):
            for name, value in values.items():
                settings.setdefault(f"{section}.{name}", value)
        settings |= {f"lambda.{term}": value for term, value in self.lambdas}
        settings |= _without_unset(
            {"schedule": [dict(s) for s in self.schedule] or None, "until": self.until}
        )
        return json.loads(json.dumps(settings, default=str))

    def values(self) -> dict[str, Any]:
        """`settings`, under keys as a search space spells them."""
        return {key.lower(): value for key, value in self.settings().items()}


@dataclass(frozen=True)
class OutsideTrainer:
    """The keys of [trainer]: a function or a command, and the options that it is given.

    folder: where it runs. files: those that stand for its code, each with a hash of its content.
    keyed_as: for each, the hash under which the same code was first stored.
    implied: options, such as a list, that only repeat the function's default.
    """

    function: Component | None
    command: tuple[str, ...] | None
    options: Pairs
    folder: Path
    files: tuple[tuple[Path, str], ...] = ()
    keyed_as: tuple[str, ...] = ()
    implied: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class OutsideSpec(RunSpec):
    """A run of the user's own trainer. Of the inherited settings, only `data` and `split` can mean anything:
    they say which benchmark it claims to use.
    """

    trainer: OutsideTrainer
    built_in = False

    @classmethod
    def of(
        cls, trainer: OutsideTrainer, data: Component | None = None, split: Split | None = None
    ) -> "OutsideSpec":
        unset = Component("", "")
        return cls(data or unset, "", split or Split(), unset, unset, unset, Train(), (), trainer=trainer)

    @property
    def plugins(self) -> list[Plugin]:
        function = self.trainer.function
        return [function.plugin] if function and function.plugin else []

    @property
    def code(self) -> str:
        return digest([super().code, self.trainer.command, self.trainer.keyed_as])

    def identity(self) -> dict[str, Any]:
        trainer = self.trainer
        return _without_unset({"inputs": self.inputs}) | {
            "trainer": self.plugins[0].identity if self.plugins else trainer.command,
            "files": trainer.keyed_as,
            "options": {k: by_content(value) for k, value in trainer.options if k not in trainer.implied},
            "benchmark": [self.fingerprint, self.split.scenario, self.split.tasks] if self.has_data else None,
            "seed": self.seed,
            "order": self.order,
        }

    def settings(self) -> dict[str, Any]:
        trainer = self.trainer
        called = {"name": trainer.function.name} if trainer.function else {"command": trainer.command}
        settings = {f"trainer.{name}": value for name, value in (called | dict(trainer.options)).items()}
        return json.loads(json.dumps(settings, default=str))


def is_built_in(settings: Mapping[str, Any]) -> bool:
    """`RunSpec.built_in`, for settings as they are stored."""
    return "weighting.name" in settings and "method.name" in settings


def order_text(order: Order) -> str:
    return json.dumps(order, ensure_ascii=False) if isinstance(order, tuple) else str(order)


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def _without_unset(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
