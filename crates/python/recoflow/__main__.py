"""The `recoflow` command, from the same library."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's own handler would only note the signal, where a command sets none.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(["recoflow", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
