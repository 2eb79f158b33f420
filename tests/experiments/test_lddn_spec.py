import subprocess
import sys

import pytest

from sweeps.experiments.network import Lddn

INPUT = {"kind": "IW", "to": 1, "from": 1, "delay": 1}
FORWARD = {"kind": "LW", "to": 2, "from": 1}
NET = {"layer_sizes": [2, 1], "connections": [INPUT, FORWARD]}


def adding(**link):
    return {"connections": [INPUT, FORWARD, {"kind": "LW"} | link]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (adding(to=1, source=2), "zero-delay loop through layers 1 -> 2 -> 1"),
        (adding(to=2, source=2), "zero-delay loop through layers 2 -> 2"),
        (
            adding(to=1, source=2, delay=1, weight=[[1, 2]]),
            r"LW1,2\(1\) has shape \(1, 2\).*\(2, 1\)",
        ),
        (adding(to=1, source=1, delay=1, weight=[[1, 2], [3]]), r"LW1,1\(1\) has rows of unequal"),
        (adding(to=1, source=3, delay=1), r"LW1,3\(1\) names layer 3"),
        (adding(to=2, source=1), r"LW2,1\(0\) is given twice"),
        (adding(to=1, source=1, delay=10**6), "less than or equal to 1000"),
        ({"connections": [INPUT]}, "layer 2 has no connection"),
        ({"activations": ["tanh"]}, "activations has 1 entries for 2 layers"),
        ({"biases": [[0.0], None]}, r"bias of layer 1 has shape \(1,\)"),
        ({"initial": {"layers": {1: [[1, 2], [3, 4]]}}}, "layer 1 has 2 time steps"),
        ({"output_layer": 3}, "output_layer names layer 3"),
        ({"layer_sizes": [4000, 4000]}, "16,004,000 weights; the limit"),
    ],
)
def test_a_wrong_network_is_refused_by_name(change, message):
    with pytest.raises(ValueError, match=message):
        Lddn(**NET | change)


def test_weights_are_named():
    names = Lddn(**NET, biases=[None, [0.5]]).names
    assert names == ["IW1,1(1)[0,0]", "IW1,1(1)[1,0]", "LW2,1(0)[0,0]", "LW2,1(0)[0,1]", "b2[0]"]


def test_the_driver_needs_no_numba():
    code = "import sys, sweeps.experiments.identify; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
