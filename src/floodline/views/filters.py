"""The filters of all incidents together, ready to load."""

from floodline.detection.results import Detection
from floodline.rules.bpf import covered, to_bpf, wrappings_in
from floodline.rules.words import in_words, network_in_words
from floodline.views import wording


def joint_bpf(detection: Detection) -> tuple[str | None, list[str]]:
    """One tcpdump expression, or None without rules, and what its user must know that it cannot say."""
    if not detection.incidents:
        return None, [f"{wording.headline(detection)}. There are no rules to print."]
    filters = [(network_in_words(incident.target), incident.filter) for incident in detection.incidents]
    rules = [entry.rule for _, found in filters for entry in found.rules]
    wrappings = covered({wrapping for _, found in filters for wrapping in wrappings_in(found.bpf)})

    remarks = []
    for target, found in filters:
        if not found.rules:
            remarks.append(f"{target}: {wording.NO_FILTER}")
        if not set(wrappings_in(found.bpf)) <= set(wrappings):
            remarks.append(f"{target}: its encapsulation needs an expression of its own: {found.bpf}")
        remarks += [
            f"{target}: BPF can only match, but this rule is meant as a rate limit: {in_words(entry.rule)}"
            for entry in found.rules
            if entry.rule.limit_pps is not None
        ]
    return to_bpf(rules, wrappings) if rules else None, list(dict.fromkeys(remarks))
