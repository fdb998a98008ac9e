"""Rule equivalence: whether one entry covers, is a variant of, replaces or suppresses another."""

from floodline.rules.overlap import covers, ranges_overlap
from floodline.rules.rule import ROUTES, Remedy
from floodline.store.entries import Entry
from floodline.traffic.addresses import overlaps
from floodline.traffic.record import SYN


def acts_alike(one: Entry, other: Entry) -> bool:
    low, high = sorted(entry.rule.limit_pps or 0 for entry in (one, other))
    return (one.backend, one.remedy) == (other.backend, other.remedy) and high <= 2 * low


def makes_redundant(one: Entry, other: Entry) -> bool:
    return acts_alike(one, other) and covers(one.rule, other.rule)


def are_variants(one: Entry, other: Entry) -> bool:
    """Whether they are aimed at one vector on one target."""
    return (
        one.backend == other.backend
        and one.rule.destination == other.rule.destination
        and _vector_key(one) == _vector_key(other)
        and ranges_overlap(one.rule.source_ports, other.rule.source_ports)
        and ranges_overlap(one.rule.destination_ports, other.rule.destination_ports)
    )


def _vector_key(entry: Entry) -> object:
    if entry.remedy in ROUTES:
        return entry.remedy
    flags = SYN if entry.remedy == Remedy.SYN_PROXY else entry.rule.flags_set
    return entry.rule.protocol, flags, entry.rule.fragment in (None, "none")


def replaces(new: Entry, old: Entry) -> bool:
    if not acts_alike(new, old):  # the collateral has turned out otherwise
        return are_variants(new, old) and (covers(new.rule, old.rule) or covers(old.rule, new.rule))
    return covers(new.rule, old.rule)


def suppresses(suppression: Entry, proposal: Entry) -> bool:
    """An operator's withdrawal also suppresses the variants of the withdrawn rule."""
    one, other = suppression.rule, proposal.rule
    if suppression.backend != proposal.backend or not overlaps(one.destination, other.destination):
        return False
    if suppression.remedy in ROUTES or proposal.remedy in ROUTES:
        return proposal.remedy in ROUTES
    is_same_protocol = one.protocol == other.protocol or None in (one.protocol, other.protocol)
    return is_same_protocol and ranges_overlap(one.source_ports, other.source_ports)
