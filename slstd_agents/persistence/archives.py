"""Reading the arrays of an `.npz` file that may be damaged, or not ours."""

import math
import zipfile
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.lib import format as npy


class Archive(Mapping[str, np.ndarray]):
    """Reads each array when asked. Unlike `numpy.load`, it never allocates more than `size`."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self._archive, self._size = archive, size
        self._members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}

    def __getitem__(self, name: str) -> np.ndarray:
        member = self._members[name]
        # We never compress, and a small compressed file can unpack to any size.
        if member.compress_type != zipfile.ZIP_STORED:
            raise ValueError("it is compressed, so it is not a file saved by slstd")
        with self._archive.open(member) as file:
            npy.read_magic(file)
            shape, _, dtype = npy.read_array_header_1_0(file)
            # Reading to the member's very end is also what checks its CRC.
            end = file.tell() + math.prod(shape) * dtype.itemsize
            if dtype.kind not in "biuf" or not end == member.file_size <= self._size:
                raise ValueError(f"the array {name!r} is damaged, or is not made of numbers")
            file.seek(0)
            return npy.read_array(file, allow_pickle=False)

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)
