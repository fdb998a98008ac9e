"""The formats of flow logs. To add one, write a module with a list `FORMATS`, and name it in `_MODULES`."""

from importlib import import_module

from floodline.traffic.logs import argus
from floodline.traffic.logs.format import Format

# A file has the first format whose signature it shows. With none, it may be a flow table.
_MODULES = ("nfcapd", "ipfix", "eve", "zeek", "nfdump", "goflow2", "argus", "aws")
KNOWN_FORMATS: list[Format] = [
    known for name in _MODULES for known in import_module(f"floodline.traffic.logs.{name}").FORMATS
]

_CAPTURE = "give the capture itself, saved as pcap or pcapng"
_TCPDUMP = "give what 'tcpdump -w' writes"
_NFDUMP = "give the nfcapd files, or the output of 'nfdump -o csv'"
_CONVERT = "convert it with 'editcap FILE OUT.pcapng'"

# Formats that cannot be used: a signature, a name, and what to give instead.
UNUSABLE = (
    (rb"(?m)^\W{0,4}No\.\W+Time\W.*Source\W.*Destination", "Wireshark's packet list", _CAPTURE),
    (rb'"_index": ?"packets-|<pdml |<psml |(?m:^\W*frame\.(?:time|number|len))', "tshark's output", _CAPTURE),
    (rb"(?m)^[\d:. -]+\.\d{6,9} (?:\S+ +\S+ +)?IP6? ", "tcpdump's printed output", _TCPDUMP),
    (rb"\Asnoop\0", "a snoop capture", _CONVERT),
    (rb"\A(?:GMBU|RTSS)", "a Network Monitor capture", _CONVERT),
    (rb" Src IP Addr:Port\b", "nfdump's output for reading", _NFDUMP),
    (rb"(?s)\A\x83.{7}\xe5[\x61\x71][\x2d\x7a]\xcb", "Argus's binary records", f"give {argus.ADVICE}"),
    (rb"(?m)^ +StartTime +.*SrcAddr ", "ra's output for reading", f"give {argus.ADVICE}"),
    (rb"\A\xde\xad\xbe\xef", "a SiLK file", "convert it with 'rwsilk2ipfix'"),
    (rb"\A\xcf\x10[\1\2]", "a flow-tools file", "convert it with nfdump's 'ft2nfdump'"),
    (
        rb"(?m)^(?:startDatagram =|FLOW,[\d.]+,\d+,)",
        "sflowtool's output",
        "give a capture of the sFlow datagrams with --exports, or what sfcapd or goflow2 writes",
    ),
    (
        rb"(?m)^.{0,200}\beni-[0-9a-f]{8,17}\b.* (?:ACCEPT|REJECT)\b",
        "an AWS VPC flow log with custom fields and no header",
        "put the names of its fields in a first line, as the files in S3 have them",
    ),
)
