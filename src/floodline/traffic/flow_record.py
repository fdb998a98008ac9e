"""One direction of a flow, as a router or a log reports it. `reports` turns these into rows."""

import numpy as np

# Fields that the traffic record also has mean the same here.
FLOW_RECORD = np.dtype(
    [
        ("arrival", "i8"),  # when the report came, by our clock, in nanoseconds since the epoch
        ("age", "i8"),  # from the flow's last packet to the report, by the reporter's clock; 0 if unknown
        ("duration", "i8"),  # from its first packet to its last; never negative
        ("source_high", "u8"),
        ("source_low", "u8"),
        ("destination_high", "u8"),
        ("destination_low", "u8"),
        ("packets", "i8"),  # as reported, before `sampling` is applied
        ("bytes", "i8"),  # of the IP packets; likewise
        ("sampling", "u4"),  # the reporter saw one packet in this many
        ("source_port", "u2"),
        ("destination_port", "u2"),
        ("ingress", "u2"),
        ("protocol", "u1"),
        ("tcp_flags", "u1"),  # ORed over its packets
        ("ttl", "u1"),
        ("fragment", "u1"),
        ("icmp_type", "u1"),
        ("icmp_code", "u1"),
        ("known", "u1"),  # KNOWN_PORTS, KNOWN_FLAGS, KNOWN_TTL, GUESSED_FLAGS and GUESSED_LENGTH
    ],
    align=True,
)
