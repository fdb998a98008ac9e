"""How two entries of the ledger bear on each other."""

from floodline.rules.overlap import covers, ranges_meet
from floodline.rules.rule import ROUTES, Remedy
from floodline.store.entries import Entry
from floodline.traffic.addresses import overlaps
from floodline.traffic.record import SYN


def acts_alike(one: Entry, other: Entry) -> bool:
    low, high = sorted(entry.rule.limit_pps or 0 for entry in (one, other))
    return (one.backend, one.remedy) == (other.backend, other.remedy) and high <= 2 * low


def does_the_job_of(one: Entry, other: Entry) -> bool:
    return acts_alike(one, other) and covers(one.rule, other.rule)


def are_kin(one: Entry, other: Entry) -> bool:
    """Whether they are aimed at one vector on one target."""
    return (
        one.backend == other.backend
        and one.rule.destination == other.rule.destination
        and _aim(one) == _aim(other)
        and ranges_meet(one.rule.source_ports, other.rule.source_ports)
        and ranges_meet(one.rule.destination_ports, other.rule.destination_ports)
    )


def _aim(entry: Entry) -> object:
    if entry.remedy in ROUTES:
        return entry.remedy
    flags = SYN if entry.remedy == Remedy.SYN_PROXY else entry.rule.flags_set
    return entry.rule.protocol, flags, entry.rule.fragment in (None, "none")


def replaces(new: Entry, old: Entry) -> bool:
    if not acts_alike(new, old):  # the collateral has turned out otherwise
        return are_kin(new, old) and (covers(new.rule, old.rule) or covers(old.rule, new.rule))
    return covers(new.rule, old.rule)


def forbids(veto: Entry, proposal: Entry) -> bool:
    """A withdrawal also stands for the variants of its rule."""
    one, other = veto.rule, proposal.rule
    if veto.backend != proposal.backend or not overlaps(one.destination, other.destination):
        return False
    if veto.remedy in ROUTES or proposal.remedy in ROUTES:
        return proposal.remedy in ROUTES
    is_same_protocol = one.protocol == other.protocol or None in (one.protocol, other.protocol)
    return is_same_protocol and ranges_meet(one.source_ports, other.source_ports)
