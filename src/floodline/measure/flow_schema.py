"""The columns of the flow table: CICFlowMeter's features, each by its intended definition.

Forward is the direction of the first packet. Times are in microseconds and rates per second. A length is
of the transport payload. Deviations divide by n - 1, and a statistic of nothing is 0.
"""

FLOW_FAMILY = "cic"  # tables of one family mean the same by each column

# Raise this when a feature changes its meaning; models of another version are refused.
FLOW_FEATURE_VERSION = 1

# These say which flow it is. A model never sees them.
FLOW_KEY_COLUMNS = ("time", "source", "source_port", "destination", "destination_port")

FLAG_NAMES = ("fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr")  # from the lowest bit up

_STATISTICS = {"mean": "Mean", "std": "Standard deviation", "max": "Largest", "min": "Smallest"}


def _statistics(name: str, of: str) -> dict[str, str]:
    return {f"{name}_{short}": f"{word} of {of}" for short, word in _STATISTICS.items()}


def _of_side(side: str, word: str) -> dict[str, str]:
    return {
        f"{side}_packets": f"Packets {word}",
        f"{side}_bytes": f"Payload bytes {word}",
        **_statistics(f"{side}_length", f"the lengths {word}"),
        f"{side}_pps": f"Packets {word} over the whole flow's duration; unknown if that is 0",
        f"{side}_iat_total": f"From the first to the last packet {word}",
        **_statistics(f"{side}_iat", f"the gaps between packets {word}"),
        **{f"{side}_{flag}_count": f"Packets {word} with {flag.upper()}" for flag in ("psh", "urg", "rst")},
        f"{side}_header_bytes": f"Bytes of TCP, UDP or ICMP headers {word}",
        f"{side}_header_min": f"The shortest such header {word}",
        f"{side}_data_packets": f"Packets {word} with payload",
        f"{side}_first_window": f"The TCP window of the first packet {word}; unknown without one",
        f"{side}_bulk_bytes": f"Bytes in an average bulk {word}: 4 or more payloads in a row",
        f"{side}_bulk_packets": f"Packets in an average bulk {word}",
        f"{side}_bulk_rate": f"Bytes a second within bulks {word}",
        f"{side}_subflow_packets": f"Packets {word} for each subflow; a gap over 1 s starts one",
        f"{side}_subflow_bytes": f"Payload bytes {word} for each subflow",
    }


FLOW_FEATURES = {
    "protocol": "The IP protocol",
    "duration": "From the first packet to the last",
    **_of_side("fwd", "forward"),
    **_of_side("bwd", "backward"),
    "bytes_per_second": "Payload bytes over the duration; unknown if that is 0",
    "pps": "Packets over the duration; unknown if that is 0",
    **_statistics("iat", "the gaps between packets"),
    **_statistics("length", "the lengths"),
    "length_variance": "Variance of the lengths",
    **{f"{flag}_count": f"Packets with {flag.upper()}" for flag in FLAG_NAMES},
    **{f"first_{flag}": f"1 if the first packet has {flag.upper()}" for flag in FLAG_NAMES},
    "down_up_ratio": "Backward packets for each forward one",
    **_statistics("active", "the busy periods that a gap over 5 s ended"),
    **_statistics("idle", "the gaps over 5 s"),
    "icmp_type": "Of the first packet; unknown for other protocols",
    "icmp_code": "Likewise",
}
