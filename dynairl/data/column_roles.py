"""Classify a column by its name: what it may mark, if no reader uses it."""

import re
from enum import Enum, auto


class ColumnRole(Enum):
    SUBJECT = auto()
    SESSION = auto()
    # A day or a source file, which marks sessions unless the clock runs through its changes.
    DATE = auto()
    # Names a subject in some tables, and a row or a stimulus in others.
    IDENTIFIER = auto()
    TRIAL = auto()
    # Marks new stimuli in some tasks, and only the reward schedule in others.
    BLOCK = auto()
    STIMULUS = auto()
    # Follows the reward schedule, and so marks sets of stimuli if its values are interleaved.
    PROBABILITY = auto()
    # A measurement, an outcome or a property of the apparatus, which marks nothing.
    ANNOTATION = auto()
    UNKNOWN = auto()


_LABEL_SUFFIX = r"(p?id|idx|index|n|no|nr|num|number|name|code|label)?"
_SUBJECT_WORDS = (
    "subject|subj|sub|sbj|participant|ppt|pp|ppn|pid|patient|person|volunteer|worker|prolific|user|player|individual"
    "|animal|mouse|rat|monkey|macaque|marmoset|ferret|gerbil|vole|dog|pigeon|bird|fish|larva|fly|bee|worm"
)
_STIMULUS_WORDS = "cond|condition|pair|stim|stimulus|stimuli|cue|set|context|image|picture|symbol|odou?r|item"
# Matched against the whole name, without its separators.
_NAME_PATTERNS = {
    ColumnRole.SUBJECT: f"({_SUBJECT_WORDS}){_LABEL_SUFFIX}",
    ColumnRole.SESSION: f"(session|sess|ses|bout|recording){_LABEL_SUFFIX}",
    ColumnRole.DATE: f"(session|recording|training|test)?(day|date|file|video){_LABEL_SUFFIX}",
    ColumnRole.IDENTIFIER: "id|uid|name|rfid|tag|eartag|initials",
    ColumnRole.TRIAL: f"(trial|sweep|repeat|repetition|episode){_LABEL_SUFFIX}",
    ColumnRole.BLOCK: f"(block|run|phase|stage|epoch|round|game|problem){_LABEL_SUFFIX}",
    ColumnRole.STIMULUS: f"({_STIMULUS_WORDS})(pair|set)?{_LABEL_SUFFIX}",
}
_PROBABILITY_WORDS = {"p", "prob", "probability"}
_OUTCOME_PROBABILITY_WORDS = {"true", "chosen", "unchosen", "choice"}
# Matched against each word of the name.
_ANNOTATION_WORDS = re.compile(
    "true|bait(ed|ing)?|rig|box|chamber|weight|age|sex|temperature|experimenter|notes?|comments?"
    "|time|timestamp|rt|latency|duration|iti|choice|chosen|response|resp|key|action|side|stay|switch|correct|acc"
    "|accuracy|error|best|better|optimal|reward(ed)?|outcome|feedback|win|gain|loss|water|licks?|speed"
    "|forced|free|catch|probe|laser|opto|transition"
)


def classify_column(name: str) -> ColumnRole:
    """The role of a column, given its lower-case name."""
    words = re.findall(r"[^\W_]+", name)
    joined_words = "".join(words)
    for role, pattern in _NAME_PATTERNS.items():
        if re.fullmatch(pattern, joined_words):
            return role
    if _PROBABILITY_WORDS.intersection(words) and not _OUTCOME_PROBABILITY_WORDS.intersection(words):
        return ColumnRole.PROBABILITY
    if any(_ANNOTATION_WORDS.fullmatch(word) for word in words):
        return ColumnRole.ANNOTATION
    return ColumnRole.UNKNOWN
