"""A resumed trial finds the same real path, and its files as they were."""

import json
from pathlib import Path

import pytest

import sweeps
from sweeps.worker.addresses import Addresses
from sweeps.worker.process import Processes

pytestmark = pytest.mark.usefixtures("project")

SEARCH = {"space": {"x": {"low": 0.0, "high": 1.0}}, "minimize": "loss", "max_steps": 9}


def resumed_steps(project, source, **spec):
    """The steps of a search that goes on in a second run, and so on other workers."""
    project.write("job.py", source)
    for total in (12, 50):
        search = SEARCH | {"total_steps": total, "confirm": 0}
        rows = sweeps.run({"experiment": "job.py:job", "search": search, **spec}, "out", workers=2)
    assert rows.error.isna().all(), rows.error.dropna().iloc[0]
    steps = sweeps.load("out", "progress")
    assert steps.began.max() > 0
    return steps


@pytest.mark.parametrize("mode", ["fork", "reuse", "new interpreter"])
def test_the_real_path_is_the_same_however_it_is_found(project, mode):
    source = f"""
        import os, sweeps
        from pathlib import Path
        HERE = Path(__file__).resolve().parent
        LOG = {mode == "new interpreter"} and open("log", "a")
        def job(x):
            paths = {{os.getcwd(), os.path.realpath(HERE), str(Path(__file__).resolve().parent)}}
            began = sweeps.restore() or 0
            for step in range(began + 1, 10):
                sweeps.log({{"loss": x, "began": began, "path": " ".join(paths)}}, checkpoint=step)
    """
    steps = resumed_steps(project, source, reuse=mode == "reuse")
    assert steps.groupby("trial").path.nunique().eq(1).all() and " " not in "".join(steps.path)


def test_a_path_from_the_import_that_a_checkpoint_holds_leads_to_the_trials_own_file(project):
    source = """
        import sweeps
        from pathlib import Path
        HERE = Path(__file__).resolve().parent
        def job(x):
            began, model = sweeps.restore() or (0, HERE / "best.pt")
            if not began:
                model.write_text(repr(x))
            for step in range(began + 1, 10):
                own = model.read_text() == repr(x)
                sweeps.log({"loss": x, "began": began, "own": own}, checkpoint=(step, model))
    """
    assert resumed_steps(project, source).own.all()


def test_the_folder_is_as_it_was_before_the_function_starts(project):
    source = """
        import os, sweeps
        from pathlib import Path
        def state():
            facts = lambda p: [p.is_symlink(), p.is_dir() or p.stat().st_mtime_ns, p.stat()[0]]
            return sorted((str(p), facts(p)) for p in Path().rglob("*"))
        def job(x):
            found = state()
            began, left = sweeps.restore() or (0, found)
            if not began:
                os.remove("old.txt"), os.mkdir("empty"), Path("run.sh").touch(0o700)
                os.symlink("run.sh", "last")
            for step in range(began + 1, 10):
                metrics = {"loss": x, "began": began, "same": found == left}
                sweeps.log(metrics, checkpoint=(step, state()))
    """
    project.write("old.txt", "")
    assert resumed_steps(project, source).same.all()


def test_a_log_that_is_opened_anew_before_restore_is_whole(project):
    source = """
        import sweeps
        def job(x):
            with open("log.csv", "w") as log:
                log.write("step\\n")
                began = sweeps.restore() or 0
                for step in range(began + 1, 10):
                    log.write(f"{step}\\n")
                    sweeps.log({"loss": x, "began": began}, checkpoint=step)
    """
    for trial, steps in resumed_steps(project, source).groupby("trial"):
        log = sweeps.stored("out", trial).files["log.csv"].decode()
        assert log.split() == ["step", *map(str, steps.step)]


def test_an_address_is_taken_over_only_from_a_worker_that_has_gone(monkeypatch, tmp_path):
    monkeypatch.setattr("sweeps.worker.addresses.CLAIM_SECONDS", 0.1)
    first, second = Processes(), Processes()
    theirs, ours = Addresses(first.home), Addresses(second.home)
    assert not ours.move(theirs.real) and Path(theirs.real).is_dir()

    abandoned = Addresses(tmp_path).real  # whose worker's folder nobody has locked
    assert ours.move(abandoned) and ours.real == abandoned
    first.close(), second.close()


@pytest.mark.extras
def test_lightning_keeps_its_best_score_when_a_trial_moves(project):
    pytest.importorskip("lightning")
    source = """
        from pathlib import Path
        import lightning as L, torch, sweeps
        class Net(L.LightningModule):
            def __init__(self, x):
                super().__init__()
                self.x, self.layer = x, torch.nn.Linear(1, 1)
            def training_step(self, batch, _): return self.layer(batch).sum()
            def validation_step(self, batch, _): self.log("loss", self.x + self.current_epoch / 10)
            def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.1)
        class Report(L.Callback):
            def on_train_epoch_start(self, trainer, _):
                if "loss" in trainer.callback_metrics:
                    trainer.save_checkpoint("resume.ckpt")
                    metrics = {"loss": trainer.callback_metrics["loss"], "began": self.began}
                    sweeps.log(metrics, checkpoint=Path("resume.ckpt"))
            def on_train_start(self, trainer, _): self.began = trainer.current_epoch
        def job(x):
            folder = Path(__file__).parent / "ckpt"
            best = L.pytorch.callbacks.ModelCheckpoint(folder, monitor="loss")
            trainer = L.Trainer(max_epochs=9, callbacks=[best, Report()], logger=False)
            data = torch.utils.data.DataLoader(torch.ones(2, 1))
            trainer.fit(Net(x), data, data, ckpt_path=sweeps.restore())
            return {"best": best.best_model_score}
    """
    resumed_steps(project, source)
    complete = sweeps.load("out").query("status == 'ok'")
    assert len(complete) and complete.best.tolist() == pytest.approx(complete.x.tolist())
    assert json.loads(Path("out/sweep.json").read_text())["progress"]["failed"] == 0
