"""How the files beside this one were made, from simulated traffic. It runs on the release alone:

    git worktree add ../release db5c882
    cp tests/feedback/traffic.py ../release/tests/feedback/
    PYTHONPATH=../release/src:../release python -P tests/released/make.py

Never make them with later code: they stand for what users have stored.
"""

import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from floodline.detection.bulletins import Bulletins
from floodline.detection.judge import ModelJudge
from floodline.detection.novelty import Novelty
from floodline.sensor.recorder import Recorder
from floodline.store.windows import Windows

import floodline
from floodline.detection.detector import Detector
from floodline.scenarios import stage, write
from floodline.store.store import Store
from tests.feedback.site import in_seconds
from tests.feedback.traffic import download, everyday, reboot
from tests.plain_traffic import Net, join

HERE = Path(__file__).parent


def make_models(work):
    for table in "windows", "flows":
        (work / table).mkdir()
    for name in "syn-flood", "udp-flood":
        for seed in range(4):
            capture = work / f"{name}-{seed}.pcap"
            labels = write(stage(name, seed=seed, budget=8000), capture)
            floodline.windows(capture, work / "windows" / f"{capture.stem}.parquet", labels=labels)
            floodline.flows(capture, work / "flows" / f"{capture.stem}.parquet", labels=labels)
    floodline.train(work / "windows", HERE / "windows.floodline")
    floodline.train(work / "flows", HERE / "flows.floodline", max_rows=2000)
    (HERE / "windows.parquet").write_bytes((work / "windows" / "syn-flood-0.parquet").read_bytes())


def watch(folder, rows):
    """Keep what a sensor keeps. Returns the incidents by the number of their host."""
    novelty, found = Novelty(), {}
    detector = Detector(ModelJudge(), novelty=novelty)
    bulletins = Bulletins(detector)
    with closing(Store(folder)) as store, closing(Windows(folder)) as windows:
        detector.witness = recorder = Recorder(windows)

        def keep(ended):
            store.record(events := bulletins.news(ended))
            recorder.follow(events)
            recorder.save()
            found.update((each.incident.target.network_address.packed[-1], each.incident) for each in events)

        for batch in in_seconds(rows):
            keep(detector.feed(batch))
        store.save_baselines(detector.meter.baselines())
        store.keep("ordinary shapes", novelty.profile.saved())
        keep(detector.finish())
    return found


def make_state(folder):
    """The download's and the flood's marks are promoted. The release refuses that of the reboot."""
    net = Net()
    traffic = everyday(net, 0, 70), download(net, 20, 30), net.syn_flood(5000, 34, 40, 2)
    found = watch(folder, join(*traffic, reboot(net, 0, 45, 60, 70)))
    floodline.mark(found[1].id, False, note="the nightly backup", state=folder)
    floodline.mark(found[2].id, True, state=folder)
    assert floodline.retrain(promote=True, state=folder).promoted
    floodline.mark(found[6].id, False, note="a reboot", state=folder)
    print(*floodline.retrain(state=folder).objections, sep="\n")
    with closing(sqlite3.connect(database := folder / "floodline.db")) as opened:
        opened.execute("UPDATE marks SET who = 'operator'")
        opened.commit()
        opened.execute("VACUUM")
    with tarfile.open(HERE / "state.tar.xz", "w:xz") as archive:
        for path in database, folder / "model-1.floodline":
            archive.add(path, path.name)


if __name__ == "__main__":
    with TemporaryDirectory() as work:
        make_state(Path(work, "state"))
        make_models(Path(work))
