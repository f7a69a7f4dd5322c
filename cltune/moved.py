"""The released import paths of modules that now live elsewhere."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from types import ModuleType

# From a released package to a present one: the modules that went there, with any new name after a colon.
_MOVES = {
    ("", ".support"): "files notices randomness network:downloads checking:coercion",
    ("", ".results"): "records scores ranking conditions",
    (".engine", ".engine.update"): "step objective optim weights hooks",
    (".engine", ".engine.replay"): "draws:sampling memory",
    (".engine", ".engine.fast"): "stack stack_rule lanes capture tape traits",
    (".engine", ".engine.checks"): "contracts watch rehearsal sizes checkup:ways",
    (".data", ".data.sources"): "array_files arrays cifar download folders idx imagenet images locate "
    "pickles split_files standard table",
    (".methods", ".methods.replaying"): "replay agem cls_er er_ace gdumb icarl scr",
    (".methods", ".methods.regularising"): "penalty si mas sensitivity distill",
    (".methods", ".methods.per_task"): "hypernet guidance masks",
    (".methods", ".methods.pretrained"): "simplecil ridge ranpac l2p",
}
MOVED = {
    f"cltune{old}.{name.partition(':')[0]}": f"cltune{new}.{name.rpartition(':')[2]}"
    for (old, new), names in _MOVES.items()
    for name in names.split()
}


class MovedModules:
    """An import hook that gives the present module itself, so that its classes exist only once."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return spec_from_loader(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
