"""`perfsuite cache`."""

import math
from argparse import Namespace
from collections import Counter

from perfsuite.base.locations import cache_dir
from perfsuite.base.units import BYTES, format_quantity
from perfsuite.cli.streams import show
from perfsuite.host.cache_limit import chosen_limit, entries, prune
from perfsuite.verdict.exit_codes import ExitCode


def cache(arguments: Namespace) -> ExitCode:
    folder, limit = cache_dir(arguments.cache_dir), chosen_limit()
    if arguments.prune is not None:
        freed = sum(entry.size for entry in prune(folder, arguments.prune))
        show(f"Removed {format_quantity(freed, BYTES)}.")
    found = entries(folder)
    counts, sizes = Counter(entry.kind for entry in found), Counter[str]()
    for entry in found:
        sizes[entry.kind] += entry.size
    for kind, size in sizes.most_common():
        show(f"{kind:16}{counts[kind]:6}{format_quantity(size, BYTES):>12}")
    most = "no limit" if limit == math.inf else f"a limit of {format_quantity(limit, BYTES)}"
    show(f"{folder} holds {format_quantity(sizes.total(), BYTES)}, with {most}.")
    if arguments.prune is not None and sizes.total() > arguments.prune:
        show("The rest is in use by a run that is going on, or cannot be removed.")
    return ExitCode.PASSED
