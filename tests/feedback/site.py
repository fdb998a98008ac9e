"""A sensor's detector, recorder and store, driven without a clock."""

import shutil
from contextlib import closing
from datetime import UTC, datetime

import numpy as np

from floodline.api.standard_scenes import FILE_NAME
from floodline.detection.tracking.events import IncidentEvents
from floodline.detection.detector import Detector
from floodline.detection.scoring.judge import ModelJudge
from floodline.detection.anomaly.novelty import Novelty
from floodline.sensor.recorder import Recorder
from floodline.store.models import model_in_force
from floodline.store.store import Store
from floodline.store.windows import Windows
from floodline.traffic.record import SECOND, UDP
from tests.plain_traffic import EPOCH, batches, join


def at(seconds):
    return datetime.fromtimestamp(EPOCH + seconds, UTC)


def everyday(net, start, end):
    return join(
        *(net.visits(40, start, end, host) for host in (1, 2, 3)),
        net.queries(300, start, end, 4, port=53),
        net.lookups(100, start, end, 5),
    )


def download(net, start, end, pps=20_000, payload=1200):
    """Its answers take another path."""
    rows = net.streams(pps, start, end, 1, flows=1, protocol=UDP, payload=payload)
    return rows[rows["payload_length"] == payload]


def in_seconds(rows):
    for part in np.split(rows, np.flatnonzero(np.diff(rows["time"] // SECOND)) + 1):
        yield from batches(part)


class Site:
    def __init__(self, folder, standard=None):
        self.folder = folder
        Store(folder).close()
        if standard:
            shutil.copy(standard / FILE_NAME, folder)

    def sees(self, *parts):
        return self.sees_batches(in_seconds(join(*parts)))

    def sees_batches(self, traffic):
        """The incidents, as judged by the model in force."""
        detector = Detector(ModelJudge(model_in_force(self.folder)), novelty=Novelty())
        bulletins, found = IncidentEvents(detector), {}
        with closing(Store(self.folder)) as store, closing(Windows(self.folder)) as windows:
            detector.witness = recorder = Recorder(windows)

            def keep(ended):
                store.record(events := bulletins.news(ended))
                recorder.follow(events)
                recorder.save()
                found.update((event.incident.id, event.incident) for event in events)

            for batch in traffic:
                keep(detector.feed(batch))
            keep(detector.finish())
        return list(found.values())
