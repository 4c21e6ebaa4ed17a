"""Python runs this at the start of every process that a case starts, as it is on PYTHONPATH.

It gives the process its side's packages, code and threads. Any version of Python may run it, and a
case may time how soon the process starts, so it imports next to nothing.
"""

import os
import sys


def _join_the_side():  # type: () -> None
    python, _, users = os.environ.get("PERFSUITE_INTERPRETER", "").partition("\n")
    if users == sys.prefix + "\n" + sys.version.split()[0]:
        # It was started by the path of the user's interpreter, which has other packages.
        os.execv(python, [python] + sys.orig_argv[1:])  # noqa: RUF005
    if "PERFSUITE_POOLS" in os.environ:
        with open(os.environ["PERFSUITE_POOLS"], "rb") as script:
            exec(script.read(), {"__name__": "__main__", "__file__": script.name})
    if "PERFSUITE_CHECKOUT" in os.environ:
        from perfsuite_redirect import Redirect  # type: ignore[import-not-found]

        Redirect.of_parent().install()
    if "PERFSUITE_LINES" in os.environ:
        import perfsuite_lines  # type: ignore[import-not-found]

        perfsuite_lines.follow()
    if "PERFSUITE_STACKS" in os.environ:
        import perfsuite_stacks  # type: ignore[import-not-found]

        perfsuite_stacks.start()


def _run_the_usual_one():  # type: () -> None
    """Run the interpreter's or the user's own sitecustomize, which this file hides."""
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = ours


if sys.version_info >= (3, 10):  # noqa: UP036
    _join_the_side()
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_run_the_usual_one()
