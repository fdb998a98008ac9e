"""The columns of the window table: one row for one kind of traffic to one target at one tick."""

from typing import NamedTuple

from floodline.measure.classes import JUDGED_CLASSES, TrafficClass

# Each version adds columns at the end, so the models and tables of an earlier one stay usable.
FEATURE_VERSION = 2

# These say which row it is. A model never sees them.
ROW_COLUMNS = ("scene", "target", "kind", "time", "feature_version")
LABEL_COLUMN = "label"
ORDINARY_LABEL = "benign"

# A sequence is a lane's latest windows. A longer pause between two of them starts a new one.
SEQUENCE_GAP_SECONDS = 10

JUDGED_CLASS_NAMES = tuple(TrafficClass(kind).name.lower() for kind in range(JUDGED_CLASSES))


class Feature(NamedTuple):
    name: str
    meaning: str
    trend: int = 0  # 1 if more of it can only speak for an attack, -1 if only against one
    needs_baseline: bool = False
    version: int = 1  # the first that has it


FEATURES = (
    *(Feature(f"is_{kind}", f"The lane's kind is `{kind}`") for kind in JUDGED_CLASS_NAMES),
    Feature("is_prefix", "The target is a prefix, not a host"),
    Feature("observed_seconds", "How long the input has run, up to 2"),
    Feature("active_seconds", "How much of the last second the packets span"),
    Feature(
        "packets", "Packets in the last second; of samples and records, the mean of `evidence_seconds`", 1
    ),
    Feature("pps", "Their rate over that span", 1),
    Feature("slow_packets", "Packets, fading over 10 seconds"),
    Feature("rise", "The rate over the usual one", 1, needs_baseline=True),
    Feature("sampling", "One packet in this many is seen"),
    Feature("samples", "Packets that were seen, fading over 10 seconds; unknown without sampling"),
    Feature("share_of_target", "Its share of the target's TCP, or of the rest; unknown without sampling", 1),
    Feature("answered", "Share in flows that the target spoke in; unknown if it is never heard"),
    Feature("refused", "Share in flows that the target refused; likewise unknown"),
    Feature("served", "Share in flows that the target sent TCP data in; likewise unknown"),
    Feature("completed", "Share in flows whose sender went on past the handshake"),
    Feature("with_data", "Share in flows whose sender sent TCP data"),
    Feature("closed", "Share in flows that either side has closed"),
    Feature("short_flows", "Share in flows of one or two packets"),
    Feature("flow_packets", "Mean base-2 logarithm of the packets that each packet's flow has sent"),
    Feature("flow_seconds", "Mean age of each packet's flow, up to 30"),
    Feature("fruitless_packets", "Packets in flows with neither an answer nor a completed handshake", 1),
    Feature(
        "client_requests", "Mean base-2 logarithm of the web requests that each packet's source has made"
    ),
    Feature("new_clients", "Share from sources that have made fewer than eight", -1),
    Feature("mean_length", "Mean IP length, counted as over IPv4; unknown for `service`"),
    Feature("answer_length", "The same for `service`, and unknown for other kinds", 1),
    Feature("length_spread", "Its standard deviation over its mean"),
    Feature("header_length", "Mean length before the payload, counted as over IPv4"),
    Feature("without_payload", "Share with no payload"),
    Feature("fragments", "Share of fragments"),
    Feature("same_ports", "Share whose two ports are equal"),
    Feature("from_low_ports", "Share from ports below 1024"),
    Feature("from_web_ports", "Share from web ports"),
    Feature("from_session_ports", "Share from reflector ports that also carry long sessions", -1),
    Feature("to_low_ports", "Share to ports below 1024"),
    Feature("to_web_ports", "Share to web ports"),
    Feature("not_dns", "Share of DNS packets with no valid question"),
    Feature("same_source", "Chance that two packets have the same source"),
    Feature("same_flow", "The same for the flow"),
    Feature("same_destination", "The same for the destination"),
    Feature("same_source_port", "The same for the source port"),
    Feature("same_destination_port", "The same for the destination port"),
    Feature("same_length", "The same for the length"),
    Feature("same_protocol", "The same for the IP protocol"),
    Feature("same_name", "The same for the DNS name"),
    Feature("same_zone", "The same for the last two labels of the DNS name"),
    Feature("lone_sources", "Share whose source is in the sample only once"),
    Feature("packets_per_flow", "Packets in the last second from a typical packet's flow"),
    Feature("bits_a_second", "The rate in bits", 1),
    Feature("packets_per_source", "Packets in the last second from a typical packet's source"),
    Feature("is_reported", "The lane holds flow records", version=2),
    Feature("least_pps", "The lower end of the 99% interval of `packets`", 1, version=2),
    Feature("least_rise", "That over the upper end for the usual rate", 1, needs_baseline=True, version=2),
    Feature("evidence_samples", "Effective samples behind `packets`; unknown without sampling", 1, version=2),
    Feature("evidence_seconds", "The seconds that hold those, up to 64", version=2),
    Feature(
        "others_rise",
        "The target's other TCP, or its other traffic that is not, over the usual rate; unknown for records",
        needs_baseline=True,
        version=2,
    ),
    Feature("two_way", "Share of the target's other packets whose flows it is seen to speak in", version=2),
    Feature("from_clients", "Share from sources that have connected to the target", -1, version=2),
    Feature("full_size", "Share of 1,200 bytes or more", version=2),
    Feature("guessed_flags", "Share whose TCP flags are a guess", version=2),
    Feature("expiring", "Share with a TTL of 16 or less, as the probes of a traceroute have", version=2),
    Feature("rare_protocols", "Share of IP protocols that networks do not ordinarily carry", 1, version=2),
)
FEATURE_NAMES = tuple(feature.name for feature in FEATURES)
