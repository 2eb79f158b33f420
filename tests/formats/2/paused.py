import random
from pathlib import Path

import sweeps


def train(rate: float):
    offset = sum(int(path.read_text()) for path in Path("offsets").glob("*.txt"))
    saved = sweeps.restore()
    began = int(saved.read_text()) if saved else 0
    for epoch in range(began + 1, 10):
        with Path("history.txt").open("a") as history:
            print(epoch, file=history)
        print("epoch", epoch)
        Path("epoch.txt").write_text(str(epoch))
        loss = offset + (rate - 0.3) ** 2 + 1 / epoch + random.random() / 100
        sweeps.log({"loss": loss, "began": began}, checkpoint=Path("epoch.txt"))
