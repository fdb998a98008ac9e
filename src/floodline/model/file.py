"""The model file: a zip of a JSON manifest and an ONNX graph. Nothing in it is unpickled or extracted."""

import zipfile
import zlib
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from floodline.errors import InputError
from floodline.model.graph import GraphError, Session, has_external_data
from floodline.model.manifest import (
    ForeignManifestError,
    Manifest,
    NewerManifestError,
    dump_manifest,
    parse_manifest,
)
from floodline.output import whole_file

MANIFEST_MEMBER = "manifest.json"
GRAPH_MEMBER = "model.onnx"

MEGABYTE = 1 << 20
MAX_UNPACKED = {MANIFEST_MEMBER: 16 * MEGABYTE, GRAPH_MEMBER: 1024 * MEGABYTE}
MAX_PACKING_RATIO = 200  # trees pack about 10 to 1, and a zip bomb 1,000 to 1
SAVING_TOLERANCE = 1e-4  # in probability; the graph adds in 32 bits

_ZIP_MAGIC = b"PK\x03\x04"
_UNIX = 3
# zipfile raises RuntimeError for a member that is encrypted or needs a later zip version.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError)


class Model:
    """A checked model file. ONNX Runtime is loaded at the first prediction, so quiet traffic never pays."""

    def __init__(self, path: Path, manifest: Manifest, graph: bytes) -> None:
        self.path = path
        self.manifest = manifest
        self._graph = graph

    def predict(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """Each row's attack probability. Columns are in the manifest's order, with NaN for unknown."""
        rows = np.ascontiguousarray(features, dtype=np.float32)
        if rows.shape[1:] != (len(self.manifest.columns),):
            raise ValueError(f"expected rows of {len(self.manifest.columns)} features, not {rows.shape}")
        if not len(rows):
            return np.empty(0, np.float32)
        try:
            return self._session.run(rows)
        except GraphError as error:
            raise InputError(f"{self.path}: the model's graph cannot be run: {error}") from error

    @cached_property
    def _session(self) -> Session:
        return Session(self._graph)


def load_model(path: str | PathLike[str]) -> Model:
    path = Path(path)
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            if file.read(len(_ZIP_MAGIC)) != _ZIP_MAGIC:
                raise ForeignManifestError
            with zipfile.ZipFile(file) as archive:
                if MANIFEST_MEMBER not in archive.namelist():
                    raise ForeignManifestError
                manifest = parse_manifest(_unpack(archive, MANIFEST_MEMBER, size))
                graph = _unpack(archive, GRAPH_MEMBER, size)
    except OSError as error:
        raise InputError(f"{path}: cannot read the model: {error.strerror or error}") from error
    except ForeignManifestError:
        raise InputError(f"{path}: not a Floodline model file; `floodline train` writes those") from None
    except NewerManifestError as error:
        raise InputError(f"{path}: the model {error}; upgrade Floodline or train it again") from None
    except _DAMAGE as error:
        raise InputError(f"{path}: the model file is damaged: {error}") from error
    if has_external_data(graph):
        raise InputError(f"{path}: the model's graph refers to data in other files, which is not allowed")
    return Model(path, manifest, graph)


def save_model(
    path: Path, manifest: Manifest, graph: bytes, *, rows: NDArray[np.float32], expected: NDArray[np.float64]
) -> None:
    """Write the file, if it then gives `rows` the `expected` probabilities of the trained model."""
    with whole_file(path) as draft:
        with zipfile.ZipFile(draft, "w") as archive:
            for name, content in ((MANIFEST_MEMBER, dump_manifest(manifest)), (GRAPH_MEMBER, graph)):
                member = zipfile.ZipInfo(name)  # dated 1980: no clock or platform shows in the bytes
                member.create_system = _UNIX
                member.external_attr = 0o644 << 16
                archive.writestr(member, content, zipfile.ZIP_DEFLATED)
        difference = np.abs(load_model(draft).predict(rows) - expected).max()
        if not difference <= SAVING_TOLERANCE:
            raise InputError(
                f"{path}: not saved: its probabilities differ from the trained model's by {difference:.2g}"
            )


def _unpack(archive: zipfile.ZipFile, name: str, archive_size: int) -> bytes:
    if name not in archive.namelist():
        raise ValueError(f"{name} is missing")
    member = archive.getinfo(name)
    # zipfile bounds its memory for these two methods only.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is packed by another method than deflate")
    limit = min(MAX_UNPACKED[name], max(MEGABYTE, MAX_PACKING_RATIO * archive_size))
    if member.file_size > limit:
        raise ValueError(f"{name} would unpack to {member.file_size:,} bytes, and the limit is {limit:,}")
    with archive.open(member) as stream:
        return stream.read(member.file_size + 1)  # bounded even if the stated size is a lie
