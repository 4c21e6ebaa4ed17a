"""Draws a new layout for a fork's memory.

Where a model's buffers land can change its speed by over 10%, for the life of the process. Both
sides draw alike, which cancels that as far as they allocate alike. Each trial draws anew, or a
harmless allocation on HEAD could leave it in the slower layout every time.
"""

from __future__ import annotations

import ctypes
import mmap
import random

_BLOCKS = (200, 600)
_BLOCK_BITS = (4, 16)  # from 16 B to 64 KiB, with as many of each order of size
_OBJECTS, _LARGEST_OBJECT = 2000, 470  # Python keeps objects of up to 512 B in pools of its own.
_HUGE_PAGE = 2**21

_kept: list[object] = []


def shuffle_memory(seed: int) -> None:
    """Leave holes in malloc's heap and in Python's pools, and move the next large mappings."""
    chance, libc = random.Random(seed), ctypes.CDLL(None)
    libc.malloc.argtypes, libc.malloc.restype = (ctypes.c_size_t,), ctypes.c_void_p
    libc.free.argtypes, libc.free.restype = (ctypes.c_void_p,), None
    sizes = [int(2 ** chance.uniform(*_BLOCK_BITS)) for _ in range(chance.randint(*_BLOCKS))]
    blocks = list(map(libc.malloc, sizes))
    for block in chance.sample(blocks, len(blocks) // 2):
        libc.free(block)
    objects = [bytes(chance.randint(2, _LARGEST_OBJECT)) for _ in range(_OBJECTS)]
    _kept.extend(chance.sample(objects, _OBJECTS // 2))
    _kept.append(mmap.mmap(-1, chance.randint(1, _HUGE_PAGE), mmap.MAP_PRIVATE))
