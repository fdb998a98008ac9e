"""The formats of flow files. A file has the first whose mark it shows, or else it is a flow table."""

from floodline.tables.logs import eve, nfcapd, zeek

FORMATS = (
    nfcapd.FORMAT,
    eve.FORMAT,
    zeek.JSON,
    zeek.TABLE,
)
