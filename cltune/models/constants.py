"""Weights that are loaded and then frozen. No run carries or saves them, and a process holds them once."""

from weakref import WeakValueDictionary

from torch import nn

_held: WeakValueDictionary[object, nn.Parameter] = WeakValueDictionary()


def mark_loaded(net: nn.Module) -> None:
    """Notes that building the model again gives these very parameters."""
    for value in net.parameters():
        vars(value)["loaded"] = True


def constants(net: nn.Module) -> dict[str, nn.Parameter]:
    return {name: p for name, p in net.named_parameters() if "loaded" in vars(p) and not p.requires_grad}


def share_constants(net: nn.Module, names: list[str]) -> None:
    """Gives up each constant that a living network has too, for that one's memory."""
    for name in names:
        own = net.get_parameter(name)
        vars(own)["loaded"] = True  # a move to another device may have made it anew
        twin = _held.setdefault((name, own.device, own.dtype), own)
        if twin is not own and (twin.device, twin.dtype) == (own.device, own.dtype) and twin.equal(own):
            own.data = twin.data
        else:
            _held[name, own.device, own.dtype] = own
