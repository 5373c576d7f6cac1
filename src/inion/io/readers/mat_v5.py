"""Validate the element tags of a version 5 MAT file (MATLAB's -v6 and -v7).

SciPy's compiled reader indexes a table of pointers with each data type that a tag states, so an
invalid type is a segmentation fault. It reads nested elements in sequence and ignores their stated
sizes. This module visits the same tags in the same order, and skips the data.
"""

import math
import os
import struct
import zlib
from typing import BinaryIO

from inion.io.files.checks import check_byte_count, make_corrupt_file_error

_HEADER_BYTES, _CHUNK_BYTES = 128, 1 << 16
_MATRIX, _COMPRESSED = 14, 15
_DATA_TYPES = frozenset({1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18})
_CELL, _STRUCT, _OBJECT, _CHAR, _SPARSE, _FUNCTION, _OPAQUE = 1, 2, 3, 4, 5, 16, 17
_NUMERIC_CLASSES = range(6, 16)
_COMPLEX_FLAG = 1 << 11
_MAX_DIMENSIONS, _MAX_DEPTH = 32, 200
_MAX_UNSTORED_ITEMS = 1 << 20  # of an array that has a shape but no data


def validate_elements(file: BinaryIO) -> None:
    """Raise at the first invalid tag, or if the uncompressed data exceeds the size limit."""
    file.seek(_HEADER_BYTES - 2)
    byte_order = "<" if file.read(2) == b"IM" else ">"
    total_bytes = 0
    while tag := file.read(8):
        data_type, byte_count = struct.unpack(f"{byte_order}II", tag)
        next_position = file.tell() + byte_count
        if data_type != _COMPRESSED:
            file.seek(-8, os.SEEK_CUR)
        validator = _MatrixValidator(_Stream(file, data_type == _COMPRESSED), byte_order)
        validator.validate_matrix()
        total_bytes += validator.data_bytes
        check_byte_count(total_bytes)
        file.seek(next_position)


class _Stream:
    """The bytes of one variable. Skips are deferred, so its last array is never decompressed."""

    def __init__(self, file: BinaryIO, is_compressed: bool) -> None:
        self._file, self._buffer, self._offset = file, b"", 0
        self._decompressor = zlib.decompressobj() if is_compressed else None

    def skip(self, byte_count: int) -> None:
        self._offset += byte_count

    def read(self, byte_count: int) -> bytes:
        while self._offset + byte_count > len(self._buffer):
            remainder = self._buffer[self._offset :]
            self._offset = max(self._offset - len(self._buffer), 0)
            self._buffer = remainder + self._read_chunk()
        self._offset += byte_count
        return self._buffer[self._offset - byte_count : self._offset]

    def _read_chunk(self) -> bytes:
        if self._decompressor is None:
            self._file.seek(self._offset, os.SEEK_CUR)
            self._offset = 0
        chunk = self._file.read(_CHUNK_BYTES)
        if not chunk or (self._decompressor and self._decompressor.eof):
            raise make_corrupt_file_error("a MATLAB variable ends before its last element")
        return self._decompressor.decompress(chunk) if self._decompressor else chunk


class _MatrixValidator:
    def __init__(self, stream: _Stream, byte_order: str) -> None:
        self._stream, self._byte_order, self.data_bytes = stream, byte_order, 0
        self._unpack_pair = struct.Struct(f"{byte_order}II").unpack_from

    def validate_matrix(self, depth: int = 0) -> None:
        data_type, byte_count = self._unpack_pair(self._stream.read(8))
        if data_type != _MATRIX:
            raise make_corrupt_file_error(
                f"a MATLAB array has element type {data_type}; expected {_MATRIX}"
            )
        if depth > _MAX_DEPTH:
            raise make_corrupt_file_error(
                f"MATLAB arrays are nested more than {_MAX_DEPTH} levels deep"
            )
        if byte_count:
            flags, _ = self._unpack_pair(self._stream.read(16), 8)
            for _ in range(self._validate_contents(flags)):
                self.validate_matrix(depth + 1)

    def _validate_contents(self, flags: int) -> int:
        """Consume a matrix up to its nested matrices, and return their count."""
        array_class, part_count = flags & 0xFF, 2 if flags & _COMPLEX_FLAG else 1
        if array_class == _OPAQUE:
            self._skip_elements(3)  # variable name, type system and class name
            return 1
        item_count = math.prod(self._read_integers())
        self._skip_elements(2 if array_class == _OBJECT else 1)  # variable name and class name
        if array_class == _SPARSE:
            self._skip_elements(2 + part_count)  # row and column indices precede the values
            return 0
        check_byte_count(8 * item_count)
        if array_class in (_CELL, _FUNCTION):
            return item_count if array_class == _CELL else 1
        if array_class in (_STRUCT, _OBJECT):
            name_length = self._read_integers()[0]
            if not name_length:
                raise make_corrupt_file_error("a MATLAB structure has a field name length of 0")
            stored_count = self._skip_elements(1) // name_length
        elif array_class == _CHAR or array_class in _NUMERIC_CLASSES:
            stored_count = self._skip_elements(1 if array_class == _CHAR else part_count)
        else:
            raise make_corrupt_file_error(f"a MATLAB array has the unknown class {array_class}")
        if not stored_count and item_count > _MAX_UNSTORED_ITEMS:
            raise make_corrupt_file_error(f"a MATLAB array of {item_count} items has no data")
        return item_count * stored_count if array_class in (_STRUCT, _OBJECT) else 0

    def _read_tag(self) -> tuple[int, bytes | None]:
        """Return an element's byte count and, in the small element format, its inline data."""
        tag = self._stream.read(8)
        data_type, byte_count = self._unpack_pair(tag)
        inline_data = None
        if data_type >> 16:
            data_type, byte_count, inline_data = data_type & 0xFFFF, data_type >> 16, tag[4:]
        if data_type not in _DATA_TYPES:
            raise make_corrupt_file_error(f"a MATLAB element has the unknown data type {data_type}")
        return byte_count, inline_data

    def _skip_elements(self, element_count: int) -> int:
        """Skip data elements, and return the byte count of the last."""
        for _ in range(element_count):
            byte_count, inline_data = self._read_tag()
            if inline_data is None:
                self._stream.skip(byte_count + -byte_count % 8)
                self.data_bytes += byte_count
        return byte_count

    def _read_integers(self) -> tuple[int, ...]:
        """Read an element of dimensions, or the length of a structure's field names."""
        byte_count, data = self._read_tag()
        if not 4 <= byte_count <= 4 * _MAX_DIMENSIONS:
            raise make_corrupt_file_error(f"a MATLAB array has {byte_count // 4} dimensions")
        data = data or self._stream.read(byte_count + -byte_count % 8)
        values = struct.unpack_from(f"{self._byte_order}{byte_count // 4}i", data)
        if min(values) < 0:
            raise make_corrupt_file_error(f"a MATLAB array has the dimensions {values}")
        return values
