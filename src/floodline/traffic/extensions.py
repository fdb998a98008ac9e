"""The IPv6 extension headers that decoders and filters step over (RFC 8200)."""

FRAGMENT_HEADER = 44
OPTION_HEADERS = (0, 43, 60)  # hop-by-hop, routing and destination options, which state their own length
EXTENSION_HEADERS = (*OPTION_HEADERS, FRAGMENT_HEADER)

# A bit of the record's `wrapping`: the row's own packet has extension headers beyond one fragment header.
IPV6_EXTENDED = 128
