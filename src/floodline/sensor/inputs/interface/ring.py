"""A packet socket and its memory-mapped ring. See packet(7) and Linux's networking/filter.rst."""

import mmap
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from floodline.sensor.inputs.interface.blocks import (
    BLOCK_HEADER,
    FRAME_ALIGNMENT,
    FRAME_HEADER,
    WALK,
    hand_back,
    walk_blocks,
)
from floodline.traffic.links import SKIP_REASONS
from floodline.traffic.record import RECORD, Batch, Bytes
from floodline.traffic.senders import LOOPBACK_DEVICE

CAPTURE_BYTES = 256  # a DNS question of 100 bytes, over IPv6, in VXLAN over IPv6
# A block is handed over when it is full or old, so the ring lasts 1.3 s at most, and 0.3 s at 200,000 pps.
BLOCK_SIZE, BLOCKS, BLOCK_MILLISECONDS = 128 << 10, 64, 20

_ROWS = 16384  # more than one block can give

_SOL_PACKET, _ADD_MEMBERSHIP, _RX_RING, _STATISTICS, _VERSION = 263, 1, 5, 6, 10
_TPACKET_V3, _PROMISCUOUS, _EVERY_PROTOCOL, _ATTACH_FILTER = 2, 1, 3, 26

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _KEEP_BYTES = 0x20, 0x15, 0x45, 0x06
_PACKET_TYPE, _DEVICE_TYPE, _RANDOM = (2**32 - 0x1000 + offset for offset in (4, 28, 56))
_INSTRUCTION = np.dtype([("code", "u2"), ("skip_if_true", "u1"), ("skip_if_false", "u1"), ("value", "u4")])


class Ring:
    """Receives nothing until it is bound. Raises OSError."""

    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        try:
            self._attach_filter(1)
            self.socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
            request = struct.pack("5I8x", BLOCK_SIZE, BLOCKS, BLOCK_SIZE, BLOCKS, BLOCK_MILLISECONDS)
            self.socket.setsockopt(_SOL_PACKET, _RX_RING, request)
            memory = mmap.mmap(self.socket.fileno(), BLOCK_SIZE * BLOCKS)
        except OSError:
            self.socket.close()
            raise
        self._memory = memory
        self._data: Bytes = np.frombuffer(memory, np.uint8)
        self._data.flags.writeable = False
        self._blocks = np.ndarray(BLOCKS, BLOCK_HEADER, memory, strides=BLOCK_SIZE)
        # One overlapping record for each place where a frame can start.
        places = (len(memory) - FRAME_HEADER.itemsize) // FRAME_ALIGNMENT
        self._headers = np.ndarray(places, FRAME_HEADER, memory, strides=FRAME_ALIGNMENT)
        self._rows, self._skipped = np.zeros(_ROWS, RECORD), np.zeros(len(SKIP_REASONS), np.int64)
        self.is_outgoing = np.zeros(_ROWS, np.bool_)  # for each row of the latest batch
        self._state = np.zeros(1, WALK)
        self._walk = self._state[0]
        self._walk["sampling"] = 1
        self.stored = self.dropped = 0  # frames, as of the last `count`
        # Load the kernels now: the ring would overflow while they compile.
        self._walk_blocks()
        hand_back(self._blocks, self._state)

    def bind(self, name: str) -> None:
        self.socket.bind((name, _EVERY_PROTOCOL))

    def be_promiscuous(self, index: int) -> None:
        """Until the socket closes."""
        self.socket.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, struct.pack("iH10x", index, _PROMISCUOUS))

    def batches(self) -> Iterator[Batch]:
        """All that is ready, and at most one pass of the ring."""
        walked = 0
        while walked < BLOCKS:
            count = self._walk_blocks()
            if not self._walk["held"]:
                return
            walked += int(self._walk["held"])
            try:
                if count:
                    yield Batch(self._rows[:count], self._data)
            finally:
                hand_back(self._blocks, self._state)

    def count(self) -> None:
        """Take Linux's counters, which start again each time."""
        offered, dropped = struct.unpack("II4x", self.socket.getsockopt(_SOL_PACKET, _STATISTICS, 12))
        self.stored, self.dropped = self.stored + offered - dropped, self.dropped + dropped

    @property
    def sampling(self) -> int:
        return int(self._walk["sampling"])

    def sample(self, one_in: int) -> None:
        """Have Linux keep one packet in a power of two, unless the last change has not come through yet."""
        if self._walk["frames"] >= self._walk["changed_at"]:
            self._attach_filter(one_in)
            self.count()
            self._walk["earlier_sampling"], self._walk["sampling"] = self.sampling, one_in
            self._walk["changed_at"] = self.stored

    def take_addressees(self) -> tuple[int, int]:
        """How many frames were for this host and how many for others, since the last call."""
        frames = int(self._walk["for_host"]), int(self._walk["for_others"])
        self._walk["for_host"] = self._walk["for_others"] = 0
        return frames

    def counts(self) -> dict[str, int]:
        return {
            "packets": int(self._walk["packets"]),
            "sampled_out": int(self._walk["packets"] - self._walk["frames"]),
            "kernel_drops": self.dropped,
            "not_ip": int(self._skipped[0]),
            "undecoded": int(self._skipped[1:].sum()),
        }

    def close(self) -> None:
        self.socket.close()
        self._data = np.zeros(0, np.uint8)
        self._blocks, self._headers = np.zeros(0, BLOCK_HEADER), np.zeros(0, FRAME_HEADER)
        with suppress(BufferError):  # a batch still points into it, and the last to go unmaps it
            self._memory.close()

    def _walk_blocks(self) -> int:
        return walk_blocks(
            self._data, self._blocks, self._headers, self._state, self._rows, self.is_outgoing, self._skipped
        )

    def _attach_filter(self, one_in: int) -> None:
        sampling = [(_LOAD, 0, 0, _RANDOM), (_IF_ANY_BIT, 1, 0, one_in - 1)] if one_in > 1 else []
        program = np.array(
            [
                # Loopback shows each packet as it leaves and again as it arrives.
                (_LOAD, 0, 0, _PACKET_TYPE),
                (_IF_EQUAL, 0, 2, socket.PACKET_OUTGOING),
                (_LOAD, 0, 0, _DEVICE_TYPE),
                (_IF_EQUAL, len(sampling) + 1, 0, LOOPBACK_DEVICE),
                *sampling,
                (_KEEP_BYTES, 0, 0, CAPTURE_BYTES),
                (_KEEP_BYTES, 0, 0, 0),
            ],
            _INSTRUCTION,
        )
        self.socket.setsockopt(
            socket.SOL_SOCKET, _ATTACH_FILTER, struct.pack("HP", len(program), program.ctypes.data)
        )
