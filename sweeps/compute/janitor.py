"""Ends a local Ray's processes and deletes its folder once the driver has gone, however it went.

A script that leads the process group in which Ray starts, and waits for its standard input to
close. Ray's agents would otherwise outlive a killed driver.
"""

import os
import shutil
import signal
import sys

if __name__ == "__main__":
    sys.stdin.read()
    group = os.getpid()
    if os.fork():
        os.wait()  # until the child ends the group, and this process with it
    else:
        os.setsid()
        os.killpg(group, signal.SIGKILL)
        shutil.rmtree(sys.argv[1], ignore_errors=True)
