"""Small flow tables, written as CICFlowMeter and as people write them."""

import polars as pl

from floodline.tables.flow_table import open_flow_table

SPELLED_FLAGS = ("FIN", "SYN", "RST", "PSH", "ACK", "URG", "CWE", "ECE")


def legacy_row(label="BENIGN", *, protocol=17, fwd=(44, 44), bwd=(60, 60), flags=(), **cells):
    """A flow of those lengths, with its first packet counted twice."""
    lengths = pl.Series([fwd[0], *fwd, *bwd])
    row = {"Source IP": "192.0.2.1", "Destination Port": 53, "Protocol": protocol, "Flow Duration": 20777}
    row |= {"Total Fwd Packets": len(fwd), "Total Backward Packets": len(bwd)}
    for side, sizes in (("Fwd", pl.Series(fwd)), ("Bwd", pl.Series(bwd or [0]))):
        row[f"Total Length of {side} Packets"] = sizes.sum()
        for of in ("Max", "Min", "Mean", "Std"):
            row[f"{side} Packet Length {of}"] = getattr(sizes, of.lower())() or 0
    for name in ("Flow IAT", "Fwd IAT", "Bwd IAT", "Active", "Idle"):
        row |= {f"{name} {of}": 0 for of in ("Mean", "Std", "Max", "Min")}
    row |= {"Flow Bytes/s": 10011.07, "Packet Length Mean": lengths.mean(), "Fwd PSH Flags": 0}
    row |= {f"{flag} Flag Count": int(flag in flags) for flag in SPELLED_FLAGS}
    return row | {"Fwd Header Length": -7, "Init_Win_bytes_forward": -1} | cells | {"Label": label}


def csv_of(rows):
    return "".join(",".join(map(str, cells)) + "\n" for cells in (rows[0], *(row.values() for row in rows)))


def read(path, *columns, **options):
    """The table, and its rows: the columns named, or the default ones and the label."""
    table = open_flow_table([path], **options)
    return table, pl.concat(table.batches(columns or [*table.numbers, *table.texts, "label"]))
