import json
import os
import sys
from pathlib import Path

value = float(sys.argv[1]) * int(Path("scale.txt").read_text()) + int(os.environ["SHIFT"])
Path("model").mkdir()
Path("model/weights.txt").write_text(str(value))
for step in (1, 2):
    print(json.dumps({"loss": value / step}))
