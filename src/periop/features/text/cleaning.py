"""Text normalization before tokenization."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

# English function words. Unlike scikit-learn's list, it does not contain "back", "side" and "thin".
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about above after again against all am an and any are as at be because been before
        being below between both but by can did do does doing down during each few for from further
        had has have having he her here hers herself him himself his how i if in into is it its
        itself just me more most my myself no nor not now of off on once only or other our ours
        ourselves out over own same she should so some such than that the their theirs them
        themselves then there these they this those through to too under until up very was we were
        what when where which while who whom why will with you your yours yourself yourselves""",
    )
)


@dataclass(frozen=True)
class CleaningRules:
    """The constants of `clean_text`, which are stored with an encoder."""

    unicode_form: Literal["NFC", "NFD", "NFKC", "NFKD"]
    word_pattern: str  # with `stop_words`, used only by `cleaning="paper"`
    stop_words: tuple[str, ...]

    @cached_property
    def stop_word_set(self) -> frozenset[str]:
        """`stop_words` as a set, for fast lookup."""
        return frozenset(self.stop_words)


DEFAULT_CLEANING_RULES = CleaningRules("NFKC", r"[A-Za-z0-9]+", tuple(sorted(_STOP_WORDS)))


def clean_text(text: str, mode: Literal["keep", "paper"], rules: CleaningRules) -> str:
    """Normalize the Unicode form and whitespace of `text` according to `rules`.

    If `mode` is "paper", also remove stop words and everything outside `rules.word_pattern`.
    """
    text = unicodedata.normalize(rules.unicode_form, text)
    if mode == "keep":
        return " ".join(text.split())
    words = re.findall(rules.word_pattern, text)
    return " ".join(word for word in words if word.lower() not in rules.stop_word_set)
