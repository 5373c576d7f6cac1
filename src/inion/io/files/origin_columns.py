"""The usual headings of subject, session, run and block columns."""

PARTS = ("subject", "session", "run")


def _build_patterns(*nouns: str) -> str:
    """Return patterns for each noun in order: alone, then with an affix such as `id`."""
    affix = "(ids?|no|nr|num|number|code|name|idx|index|label|identifier|key|initials)"
    return " | ".join(f"({noun})s? | ({noun})s? ?{affix}|{affix} ?({noun})" for noun in nouns)


# Patterns for the normalised heading of a column or variable, separated by " | " by preference.
COLUMN_PATTERNS = {
    "subject": _build_patterns(
        "subject", "participant|subj|sub|sbj|volunteer|proband|sujet|ppn|ppt|vpn", "person|patient"
    )
    + r" | \w+ (subject|participant) id"
    + " | (pat|part|user|pp|vp|case|child|infant|animal|mouse|rat|individual) ?(id|nr|code)"
    + " | [ps] ?id|ids?|pp|vp|user|individual|animal",
    "session": _build_patterns("session", "sess|ses|visit"),
    "run": _build_patterns("run"),
    "block": _build_patterns("block|blk"),
}
# Without the last pattern: in a table of events or samples, `id` may be the row's.
NAMED_SUBJECT_PATTERNS = COLUMN_PATTERNS["subject"].rpartition(" | ")[0]
