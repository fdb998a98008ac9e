"""The traffic classes that are measured apart, so that heavy ordinary traffic cannot dilute a flood."""

from enum import IntEnum


class TrafficClass(IntEnum):
    SYN = 0  # requests to connect
    SYN_ACK = 1  # that answer no SYN
    ACK = 2  # the first segments of a flow with no handshake and no answer
    ACK_STREAM = 3  # the rest of such a flow
    RST_FIN = 4  # that end no connection; also senseless flags
    REQUEST = 5  # data from a client to a web port
    STALL = 6  # a client keeps a connection busy without letting it finish
    UDP = 7  # the first datagrams of a flow that the target has sent nothing in
    OTHER = 8  # the same for other IP protocols
    STREAM = 9  # the rest of such flows
    SERVICE = 10  # UDP from the port of a known reflector, unasked
    DNS_QUERY = 11
    ICMP = 12  # echo requests, and messages that answer nothing
    FRAGMENT = 13  # later fragments with no first one
    TUNNEL = 14  # carriers whose contents go nowhere in particular
    # The target takes part in the rest. They are kept to tell what a filter would cost.
    TCP_SESSION = 15
    SESSION = 16
    ANSWER = 17  # from the port of a known reflector, asked for
    ABORTED = 18  # resets in answer to a SYN-ACK, as from an address that was forged


JUDGED_CLASSES = int(TrafficClass.TCP_SESSION)
CLASSES = len(TrafficClass)
