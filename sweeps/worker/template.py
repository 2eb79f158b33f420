"""The process that imports the user's module once, and forks for each trial.

Its talk with the `Runner`, over one socket:

    runner                                template
    the job                           ──>
                                      <── ("ready", what forbids forking, the files that it holds)
    whether to fork, inotify's socket ──>
    orders                            ──> forks; the fork answers as `serving` says
                                      <── ("exited",)

If a fork dies, the template leaves its exit code in the scratch folder and ends too.
"""

import gc
import os
import pickle
import signal
import socket
import sys
import weakref
from collections.abc import Callable
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from types import ModuleType
from typing import Any, NoReturn

from sweeps.code import by_value
from sweeps.errors import SweepError
from sweeps.worker import calling, clock, descriptors, forking, generators, printed
from sweeps.worker.addresses import in_users_terms
from sweeps.worker.job import Job
from sweeps.worker.sandbox import Description, Sandbox
from sweeps.worker.serving import Server


def main(descriptor: int) -> NoReturn:
    connection = Connection(descriptor)
    os.set_inheritable(connection.fileno(), False)
    try:
        server = _until_a_trial(connection)
    except (EOFError, ConnectionError):  # the supervisor has gone
        os._exit(0)
    server.serve()


def _until_a_trial(connection: Connection) -> Server:
    """Returns only in the process that is to run trials."""
    job, description = connection.recv()
    server, imported = _prepare(job, description, connection)
    obstacle = imported.obstacle()
    connection.send(("ready", obstacle, forking.held_files() if job.snapshot.layout.roots else ()))
    forks, has_inotify = connection.recv()
    server.ours = imported.ours
    if has_inotify:
        server.listen_to_files(recv_handle(connection))
    gc.freeze()  # so that a fork's collections neither look at nor copy what is here
    if forks:
        _fork_for_each_trial(
            connection, server, forking.fork if forking.has_jemalloc() else os.fork
        )
        imported.rewind()
    return server


def _fork_for_each_trial(connection: Connection, server: Server, fork: Callable[[], int]) -> None:
    """Returns in each fork. It does little, since a page that it touches must then be copied."""
    waiting, exited = socket.socket(fileno=connection.fileno()), pickle.dumps(("exited",))
    handlers = server.sandbox.observer.handlers
    hear_of_forks = handlers.pop("os.fork")  # a trial's, and not these
    on_interrupt = signal.signal(signal.SIGINT, lambda *_: None)  # that is for the trial to answer
    while waiting.recv(1, socket.MSG_PEEK):  # the orders are left for the fork
        if not (pid := fork()):
            waiting.detach()
            handlers["os.fork"] = hear_of_forks
            signal.signal(signal.SIGINT, on_interrupt)
            return
        if code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
            server.scratch.exit_code.write_text(str(code))
            break
        connection.send_bytes(exited)
    os._exit(0)


def _prepare(
    job: Job, description: Description, connection: Connection
) -> tuple[Server, forking.Import]:
    """Enter the copy, and import the user's code. If that fails, say why and end."""
    sandbox = Sandbox(description)
    if not job.replaying:
        printed.capture(sandbox.scratch.printed)
    clock.record_stacks(sandbox.scratch.stacks)
    server = Server(job, sandbox, connection)
    imported = forking.Import()
    sandbox.after_import["numba"] = lambda _: server.clock.listen_to_numba()
    if job.snapshot.layout.roots:
        sandbox.after_import["numpy.random"] = imported.watch_generators
    if "numba" in sys.modules:  # from the launcher
        server.clock.listen_to_numba()
    sandbox.observer.on_temporary = imported.temporary.append
    sandbox.enter(seed=job.seed % 2**32)  # for draws on import
    try:
        server.function = _import(job, sandbox)
        for attachment in () if job.reuse else server.attachments.values():
            attachment.load()  # for the libraries that it needs
    except BaseException as error:
        cause = str(error) if isinstance(error, SweepError) else calling.describe(error)
        cause = f"{cause}\n{printed.excerpt(sandbox.scratch.printed, 2000)}".strip()
        connection.send(("refused", sandbox.mask(in_users_terms(cause))))
        os._exit(0)
    sandbox.report()
    sandbox.observer.importing = False
    sandbox.open_files = descriptors.buffered_files()
    descriptors.flush(sandbox.open_files)
    server.folder = os.getcwd()  # noqa: PTH109 (the import may have changed it)
    return server, imported


def _import(job: Job, sandbox: Sandbox) -> Any:
    """The function, with all that each trial would otherwise import for itself."""
    sys.argv[:] = [job.program.name]
    if job.program.command:
        return None
    program = job.program.moved(sandbox.in_copy)
    if not program.is_built_in:
        for name in program.sources.modules.keys() & sys.stdlib_module_names:
            sys.modules.pop(name, None)  # for the user's own `cmd.py`, say
        program.sources.install()
        sandbox.hook.install()
        # A package that was copied from outside the project is found here on any machine.
        sys.path += [
            sandbox.description.address + folder
            for folder in job.program.sources.search_path
            if any(os.path.dirname(root) == folder for root in sandbox.layout.roots)  # noqa: PTH120
            and not os.path.lexists(folder)
        ]
    function = program.load()
    if isinstance(job.program.reference, bytes):
        _settle_in(function, program.paths, sandbox)
    for module in job.preload:
        import_module(module)
    if "trial" in job.supplied:
        import_module("sweeps.worker.optuna_trial")
    if (torch := sys.modules.get("torch")) and not job.reuse:
        _prepare_torch(torch)
    return function


def _prepare_torch(torch: Any) -> None:
    """Spare each fork two costs of PyTorch's that have no bearing on its results."""
    with generators.undisturbed():  # the first optimiser imports the compiler, in about a second
        torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    for thing in gc.get_objects():  # at exit, it takes 30 ms to strike its operators off a list
        if type(thing) is weakref.finalize and (pending := thing.peek()):
            thing.atexit &= getattr(pending[1], "__module__", "") != "torch.library"


def _settle_in(function: Any, paths: frozenset[str], sandbox: Sandbox) -> None:
    """A function that came by value; see `by_value`."""
    address, layout = sandbox.description.address, sandbox.layout
    by_value.move_paths(
        function, paths, lambda path: address + path if layout.copies(path) else path
    )
    for name, defined in by_value.definitions(function).items():
        if name in sys.modules:
            vars(sys.modules[name]).update(defined)
        else:
            sandbox.after_import[name] = partial(_define, defined)


def _define(defined: dict[str, Any], module: ModuleType) -> None:
    vars(module).update(defined)
