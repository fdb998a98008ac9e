"""Writes the seeds that Floodline itself makes: a simulated capture and a tiny trained model."""

import random
import sys
from pathlib import Path

import floodline

folder, chance = Path(sys.argv[1]), random.Random(0)
folder.mkdir(parents=True, exist_ok=True)
floodline.simulate("multi-vector", folder / "simulated.pcap", pps=50, seconds=2, background=[])
rows = (
    f"{chance.gauss(9 * (row % 2), 1):.2f},{chance.choice(['tcp', 'udp'])},{['benign', 'attack'][row % 2]}\n"
    for row in range(200)
)
(folder / "table.csv").write_text("rate,service,label\n" + "".join(rows))
floodline.train(folder / "table.csv", folder / "trained.floodline", label="label", trials=0)
