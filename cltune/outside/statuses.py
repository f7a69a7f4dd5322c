"""The words in which trainers and experiment trackers say how a run ended."""

from cltune.options import bare

_WORDS = {
    "complete": "complete completed finished done ok success succeeded terminated",
    "diverged": "diverged",
    "pruned": "pruned stopped early-stopped stopped-early",
    "failed": "failed fail crashed killed error cancelled canceled timeout preempting preempted "
    "running pending scheduled waiting paused",
}
_STATUSES = {bare(word): status for status, words in _WORDS.items() for word in words.split()}
# With two classes or more, guessing gets no more than this percentage right.
MOST_CHANCE = 50


def status_of(word: object) -> str | None:
    """One of complete, diverged, pruned and failed, or None for a word that is not known."""
    return _STATUSES.get(bare(str(word).removeprefix("TrialState.")))
