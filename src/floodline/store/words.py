"""An entry of the ledger in words, for the audit log and the views."""

from floodline.rules.rule import ROUTES, Remedy
from floodline.rules.words import in_words, network_in_words
from floodline.store.entries import ROW_ERRORS, Entry


def entry_in_words(entry: Entry) -> str:
    """Such as "192.0.2.10 at nftables: drop UDP from port 123"."""
    return f"{network_in_words(entry.rule.destination)} at {entry.backend}: {remedy_in_words(entry)}"


def remedy_in_words(entry: Entry) -> str:
    if entry.remedy in ROUTES:
        return entry.remedy.value
    try:
        words = in_words(entry.narrowed or entry.rule)
    except ROW_ERRORS:
        return "a malformed rule"
    return words if entry.remedy == Remedy.FILTER else f"SYN proxy for {words.removeprefix('drop ')}"
