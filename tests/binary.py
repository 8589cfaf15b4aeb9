"""The recoflow binary, whose path is a test script's one argument."""

import json
import subprocess
import sys


def recoflow(line):
    done = subprocess.run([sys.argv[1], *line.split(), "--json"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
