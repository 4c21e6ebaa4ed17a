"""A script that runs one command for each line that it reads: `runner.py OUT ERR COMMAND...`.

The kernel counts the memory of the process that started a program towards that program's peak.
A worker's is large and changes, so this small process, which imports nothing, starts it instead.
"""

import os
import sys

_SIGPIPE, _SIGXFSZ = 13, 25  # Python ignores these, which its children would inherit.
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def main(stdout: str, stderr: str, *command: str) -> None:
    anew = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, stdout, anew, 0o600),
        (os.POSIX_SPAWN_OPEN, 2, stderr, anew, 0o600),
    ]
    variables = dict(os.environb)
    while os.read(0, 1):
        try:
            pid = os.posix_spawnp(
                command[0], command, variables, file_actions=streams, setsigdef=(_SIGPIPE, _SIGXFSZ)
            )
        except OSError as error:
            os.write(1, f"! {error.strerror}\n".encode())
            continue
        _, status, used = os.wait4(pid, 0)
        figures = (used.ru_utime + used.ru_stime, used.ru_maxrss * _MAXRSS_UNIT)
        os.write(1, b"%d %f %d\n" % (os.waitstatus_to_exitcode(status), *figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
