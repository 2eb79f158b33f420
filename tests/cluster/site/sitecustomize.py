"""On the test hosts' path. Ray learns its address by way of a public one; this tells it instead."""

import os
import sys
from importlib.machinery import PathFinder


class OwnAddress:
    def find_spec(self, name, path, target=None):
        if name != "ray._private.services":
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_replace(module):
            execute(module)
            module.node_ip_address_from_perspective = lambda *_: os.environ["HOST_ADDRESS"]

        spec.loader.exec_module = execute_and_replace
        return spec


sys.meta_path.insert(0, OwnAddress())
