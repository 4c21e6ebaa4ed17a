"""`python -m perfsuite.guessing MODEL ROOT [LIBRARY...]` prints its findings, as lines of JSON."""

import json
import sys
from pathlib import Path

from perfsuite.guessing.model import findings

for found in findings(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]):
    print(f"\n{json.dumps(found)}", flush=True)
