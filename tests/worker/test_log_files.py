"""The spec's `logs`: steps from the files that a command writes."""

from importlib.util import find_spec
from pathlib import Path

import pytest

import sweeps
from sweeps.code.log_patterns import LogPattern
from sweeps.worker.log_files import LogFiles, UnreadableLog


def steps_of(path, states, pattern="runs/**", objective=None):
    """The steps that are found while a file goes through these states, and those at the end."""
    logs, live = LogFiles([LogPattern(pattern)], objective), []
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    for content in states:
        Path(path).write_bytes(content)
        logs.due = 0
        live += logs.read()
    return live, list(logs.finish(succeeded=True))


def growing(content):
    return [content[:size] for size in range(len(content) + 1)]


@pytest.mark.parametrize(
    ("pattern", "path", "matches"),
    [
        ("runs/**", "runs/a/b/events.out.tfevents.1", True),
        ("runs", "runs/metrics.csv", True),
        ("runs/**", "runs/notes.log", False),
        ("runs/**/*.csv", "runs/metrics.csv", True),
        ("runs/*/val", "runs/1/train/metrics.csv", False),
        ("./training.log", "training.log", True),
        ("*.csv", "data/table.csv", False),
        ("**", "../table.csv", False),
        ("../runs", "../runs/metrics.csv", True),
    ],
)
def test_what_a_pattern_matches(pattern, path, matches):
    assert LogPattern(pattern).matches(path) == matches


def test_each_whole_row_of_keras_is_a_step_at_once(project):
    content = b"epoch,loss,val_loss\r\n0,0.25,NA\r\n1,0.125,0.5\r\n"
    steps = [{"epoch": 0, "loss": 0.25}, {"epoch": 1, "loss": 0.125, "val_loss": 0.5}]
    assert steps_of("training.log", growing(content), "training.log") == (steps, [])


def test_a_file_that_is_rewritten_with_more_columns_gives_the_same_steps_at_any_pace(project):
    before = b"step,train\n1,9\n3,8\n"
    after = b"loss,step,train\n,1,9\n,3,8\n0.5,3,\n0.25,7,\n"
    steps = [{"train": 9}, {"train": 8, "loss": 0.5}], [{"loss": 0.25}]
    assert steps_of("runs/metrics.csv", growing(before) + growing(after)) == steps
    assert steps_of("runs/metrics.csv", [after]) == steps


def test_the_log_with_the_objective_is_followed_and_other_tables_are_passed_over(project):
    project.write("runs/a.csv", "epoch,train\n0,9\n")
    project.write("runs/predictions.csv", "id,label\n1,2\n")
    found = steps_of("runs/b.csv", growing(b"epoch,loss\n0,1\n"), objective="loss")
    assert found == ([{"epoch": 0, "loss": 1}], [{"epoch": 0, "train": 9}])


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ([b"epoch,other\n0,1\n"], "both runs/a.csv and runs/b.csv have 'other'"),
        ([b"epoch,loss\n0,1,5\n"], "row 1 of runs/b.csv has 3 cells"),
        ([b"epoch,loss\n0,1\n", b"epoch,loss\n0,2\n"], "overwritten"),
        ([b"epoch;loss\n0;0,5\n"], "decimal point"),
        ([b"0,0.5\n1,0.25\n"], "each column a name"),
    ],
)
def test_what_cannot_be_read_is_named(project, states, message):
    project.write("runs/a.csv", "epoch,other\n0,1\n")
    with pytest.raises(UnreadableLog, match=message):
        steps_of("runs/b.csv", states, "runs/*.csv", "loss")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"command": None, "experiment": "adding"}, "Call sweeps.log in the function"),
        ({"logs": "/runs/*.csv"}, "each has its own"),
        ({"logs": "../runs/*.csv"}, "outside the project"),
        ({"shared": ["runs"]}, "is shared"),
        ({"logs": "runs/{rate}.csv"}, r"write \*"),
    ],
)
def test_logs_that_cannot_work_are_refused_before_any_work(project, keys, message):
    with pytest.raises(sweeps.SpecError, match=message):
        sweeps.run({"command": "true", "logs": "runs/*.csv"} | keys, "out")
    assert not Path("out").exists()


@pytest.mark.skipif(bool(find_spec("tensorboard")), reason="TensorBoard is installed")
def test_a_missing_reader_is_named_before_any_work(project):
    with pytest.raises(sweeps.SpecError, match=r"rnn-sweeps\[tensorboard\]"):
        sweeps.run({"command": "true", "logs": "runs/**"}, "out")


def test_a_trial_reads_its_own_log_and_not_the_projects_old_ones(project):
    old = "epoch,loss\n0,99\n"
    project.write("runs/old.csv", old)
    project.write("runs/log.csv", old)
    script = """printf 'epoch,loss\\n0,2\\n1,1' >> runs/log.csv; echo '{"test": 3}'"""
    project.write("train.sh", script)
    rows = sweeps.run({"command": "sh train.sh", "logs": "runs/*.csv", "repeats": 2}, "out")
    assert rows[["loss", "test"]].to_numpy().tolist() == [[1, 3]] * 2
    assert sorted(sweeps.load("out", "progress").loss) == [1, 1, 2, 2]
    assert Path("runs/log.csv").read_text() == old
    assert sweeps.replay("out", rows.trial[0]).metrics == {"epoch": 1, "loss": 1, "test": 3}


def test_a_log_is_read_while_its_command_runs(project):
    project.write("train.sh", "printf 'epoch,loss\\n0,2\\n1,1\\n2,0.' > log.csv; sleep 99")
    rows = sweeps.run({"command": "sh train.sh", "logs": "log.csv", "timeout": 1}, "out")
    assert rows.status.tolist() == ["timeout"]
    assert sweeps.load("out", "progress").loss.tolist() == [2, 1]


@pytest.mark.extras
def test_an_event_file_that_grows_byte_by_byte(project):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("whole") as writer:
        for epoch in range(3):
            writer.add_scalar("loss/val", epoch / 2, epoch)
            writer.add_text("note", "no scalar", epoch)
            writer.add_scalar("accuracy", epoch, epoch, new_style=True)
    (file,) = Path("whole").iterdir()
    steps = [{"loss/val": epoch / 2, "accuracy": epoch} for epoch in range(3)]
    assert steps_of(f"runs/{file.name}", growing(file.read_bytes())) == (steps[:2], steps[2:])


@pytest.mark.extras
def test_both_of_lightnings_loggers(project):
    script = """
        import sys, torch, lightning
        from lightning.pytorch import loggers
        class Net(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.w = torch.nn.Parameter(torch.zeros(1))
            def training_step(self, batch, _):
                self.log("train", 9.0)
                return self.w.sum()
            def validation_step(self, batch, _):
                self.log("loss", 3.0 - self.current_epoch)
            def test_step(self, batch, _):
                self.log("test", 7.0)
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)
        data = torch.utils.data.DataLoader(torch.zeros(4, 1))
        logger = {"csv": loggers.CSVLogger("runs", flush_logs_every_n_steps=1),
                  "events": loggers.TensorBoardLogger("runs")}[sys.argv[1]]
        trainer = lightning.Trainer(max_epochs=3, logger=logger, log_every_n_steps=1)
        trainer.fit(Net(), data, data)
        trainer.test(Net(), data)
    """
    project.write("train.py", script)
    spec = {"command": "python train.py {kind}", "grid": {"kind": ["csv", "events"]}}
    rows = sweeps.run(spec | {"logs": "runs/**"}, "out")
    assert rows[["loss", "train", "test"]].to_numpy().tolist() == [[1, 9, 7]] * 2
    for _, steps in sweeps.load("out", "progress").groupby("trial"):
        assert steps.loss.dropna().tolist() == [3, 2, 1] and steps.train.count() == 12
