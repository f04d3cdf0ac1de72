"""Wall time and peak memory of an audit from an empty cache, and of the same command again.

Arguments go to `mootcourt audit`. Without any, this times the demo.
"""

import json
import os
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

from common import measure


def main():
    with tempfile.TemporaryDirectory() as folder:
        # A later --out, from the arguments, takes the place of this one.
        command = [sys.executable, "-m", "mootcourt", "audit", "--out", f"{folder}/out", *sys.argv[1:]]
        environment = {**os.environ, "MOOTCOURT_CACHE": f"{folder}/cache"}
        first, second = (
            "{:.1f} s, {:.2f} GB over all processes, exit code {}".format(*measure(command, environment))
            for _ in range(2)
        )
        out = [value for flag, value in pairwise(command) if flag == "--out"][-1]
        result = json.loads(Path(out, "result.json").read_text())
        size = sum(path.stat().st_size for path in Path(folder, "cache").iterdir())
    print(f"first run: {first}\nsecond run: {second}\ncache: {size / 1e6:.0f} MB; engine: {result['engine']}")
    for name, scheme in result["schemes"].items():
        print(f"forging {name}: {scheme['forged']['seconds']:.1f} s on one core")


if __name__ == "__main__":
    main()
