"""Binary search within short segments. Searching all of a long array misses the cache."""

from typing import Any

from .launch import kernel


@kernel
def search(args: Any, part: int, parts: int) -> None:
    ascending, ptr, segment, wanted, count, place, found = args[0]
    for i in range(count * part // parts, count * (part + 1) // parts):
        low = ptr[segment[i]]
        size = ptr[segment[i] + 1] - low
        found[i], place[i] = False, 0
        if size:
            while size > 1:
                half = size >> 1
                low, size = low + half * (ascending[low + half] <= wanted[i]), size - half
            found[i], place[i] = ascending[low] == wanted[i], low
