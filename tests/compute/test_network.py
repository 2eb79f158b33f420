"""A local run stays on loopback."""

import ipaddress
import os
import re
import shutil
import subprocess

import pytest

# A namespace with a way out that leads nowhere, so that an attempt shows and does no harm.
SANDBOX = """ip link set lo up
ip link add out type veth peer name nowhere
ip address add 10.77.0.2/24 dev out
ip link set out up && ip link set nowhere up
ip route add default via 10.77.0.1
exec strace -f --seccomp-bpf -qq -o calls -e trace=bind,listen,connect,sendto,sendmsg,sendmmsg "$@"
"""


def can_trace():
    tools = all(map(shutil.which, ["strace", "unshare", "ip"]))
    return tools and os.geteuid() == 0 and subprocess.run(["unshare", "-n", "true"]).returncode == 0


@pytest.mark.skipif(not can_trace(), reason="needs root, namespaces, strace and ip")
def test_a_local_run_listens_and_connects_on_loopback_only(project):
    # Long enough for Ray's background processes to do whatever they do after start-up.
    project.write("nap.py", "import time\ndef nap(): time.sleep(4)")
    project.write("spec.yaml", "experiment: nap.py:nap\nrepeats: 2")
    sandbox = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    project.sweeps("run", "spec.yaml", prefix=[*sandbox, "sh", "-ec", SANDBOX, "-"])

    calls = (project.path / "calls").read_text()
    found = re.findall(r'(\w+)\(.*?port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"(.*?)"', calls)
    assert {"bind", "connect"} <= {call for call, _, _ in found}
    addresses = {ipaddress.ip_address(address) for _, _, address in found}
    plain = {getattr(address, "ipv4_mapped", None) or address for address in addresses}
    assert [address for address in plain if not address.is_loopback] == []
    assert "53" not in {port for _, port, _ in found}
