"""The frames of a .demo file: a header, the brain at byte 33, the records, and often a copy of the header."""

from collections.abc import Iterator
from io import SEEK_END
from typing import BinaryIO

from google.protobuf.message import DecodeError

from simulator.errors import InputError
from simulator.transitions import limits
from simulator.transitions.formats.demo_messages import Brain, Meta

_BRAIN_OFFSET = 33
_LONGEST_ACTION = 4096
"""A generous bound on the bytes that follow a record's Info."""


def damaged(offset: int, reason: object) -> InputError:
    return InputError(f"it is damaged at byte {offset}: {reason}")


class DemoFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, SEEK_END)
        self.notice: str | None = None
        """Set by `records` when the file is not whole."""
        file.seek(0)
        try:
            self._header = self._frame(_BRAIN_OFFSET - 1)
            self.meta = Meta.FromString(self._header)
            file.seek(_BRAIN_OFFSET)
            self.brain = Brain.FromString(self._frame(limits.RECORD_BYTES))
        except (EOFError, DecodeError, ValueError) as error:
            raise InputError("it is not an ML-Agents recording, or its header is damaged") from error
        if self.meta.api_version not in (0, 1):
            raise InputError(f"its .demo version is {self.meta.api_version}; versions 0 and 1 are read")

    def records(self) -> Iterator[tuple[int, bytes]]:
        """Each whole record, with its offset."""
        promised, count = self.meta.number_steps, 0
        offset = self._file.tell()
        while offset < self._size and not (count and count == promised) and not self._is_trailer(offset):
            try:
                record = self._frame(limits.RECORD_BYTES)
            except ValueError as error:
                raise damaged(offset, error) from error
            except EOFError as error:
                if self._ends_in_trailer() or not self._could_be_cut(offset):
                    raise damaged(offset, "a record runs past the end of the file") from error
                break
            yield offset, record
            offset, count = self._file.tell(), count + 1
        if count and count == promised:
            if self._size - offset >= _BRAIN_OFFSET:
                raise damaged(offset, f"more follows the {promised:,} records that the header counts")
        elif promised:
            if self._ends_in_trailer():
                raise damaged(offset, f"the file was closed, but holds {count:,} of its {promised:,} records")
            self.notice = f"the recording is cut short; read {count:,} whole records of {promised:,}"
        elif count:
            self.notice = f"the recording was never closed; read its {count:,} whole records"

    def _length(self) -> int:
        length = 0
        for shift in range(0, 35, 7):
            if not (byte := self._file.read(1)):
                raise EOFError
            length |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return length
        raise ValueError("a record's length is malformed")

    def _frame(self, limit: int) -> bytes:
        length = self._length()
        if length > limit:
            raise ValueError(f"a record claims {length:,} bytes, over the limit of {limit // limits.MIB} MiB")
        if len(frame := self._file.read(length)) < length:
            raise EOFError
        return frame

    def _is_trailer(self, offset: int) -> bool:
        """A Meta opens with its version, 08 01. As a frame, that would be a record with the illegal field number 0."""
        if self._size - offset >= _BRAIN_OFFSET:
            return False
        start = self._file.read(2)
        self._file.seek(offset)
        return start == b"\x08\x01"

    def _ends_in_trailer(self) -> bool:
        self._file.seek(self._size - len(self._header))
        return bool(self._header) and self._file.read() == self._header

    def _could_be_cut(self, offset: int) -> bool:
        """Whether an unfinished frame starts like a record of the length that it claims."""
        self._file.seek(offset)
        try:
            length, tag = self._length(), self._length()
            if self.brain.vector_size or self.brain.cameras:  # An old file's records may open with other fields.
                return tag in (0x0A, 0x12) and self._length() < length
            return tag == 0x0A and 0 < length - self._length() < _LONGEST_ACTION
        except EOFError:
            return True
        except ValueError:
            return False
