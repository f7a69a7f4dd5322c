"""What each arm is, in a few words."""

from collections.abc import Sequence

from cltune.report.wording import setting_text
from cltune.results.arms import ArmRuns
from cltune.results.table import level
from cltune.support.text import first_few

# The others are called by their names.
_METHODS = {
    "finetune": "fine-tuning",
    "joint": "training on all tasks",
    "er": "experience replay",
    "der": "dark experience replay",
    "derpp": "DER++",
    "ewc": "elastic weight consolidation",
    "lwf": "learning without forgetting",
    "si": "synaptic intelligence",
    "hnet": "hypernetwork",
    "hnet-random": "hypernetwork with random guidance",
    "h-embedding": "hypernetwork guided by H-scores",
}
_WEIGHTINGS = {"fixed": "fixed λ", "uncertainty": "learned λ"}
_KIND = ("method.name", "trainer.name", "weighting.name", "train.ema")
_MOST_NAMED = 2


def described(arm: ArmRuns, among: Sequence[ArmRuns]) -> str:
    """Its kind, and the settings in which it differs from the other arms of that kind."""
    alike = [other for other in among if _kind(other) == _kind(arm)]
    own = [
        setting_text({key: level(value)}, arm.labels)
        for key, value in arm.info.settings.items()
        if key not in (*_KIND, *arm.keys) and any(other.info.settings.get(key) != value for other in alike)
    ]
    return ", ".join([*_kind(arm), *filter(None, [first_few(own, _MOST_NAMED)])])


def _kind(arm: ArmRuns) -> list[str]:
    method, trainer, weighting, ema = (
        None if key in arm.keys else arm.info.settings.get(key) for key in _KIND
    )
    words = [_METHODS.get(str(method), method), trainer]
    if weighting and any(key.startswith("lambda.") for key in arm.info.settings):
        words.append(_WEIGHTINGS.get(weighting, f"λ by {weighting}"))
    return [str(word) for word in (*words, ema and "averaged weights") if word]
