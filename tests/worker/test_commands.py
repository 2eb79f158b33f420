"""Programs as people have them, under `command`."""

from pathlib import Path

import pytest

import sweeps


def test_an_argparse_script_with_patterns(project):
    script = """
        import argparse, random
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", type=float)
        parser.add_argument("--name")
        options = parser.parse_args()
        for epoch in (1, 2, 3):
            print(f"epoch {epoch}, \\x1b[1mval_loss: {options.lr / epoch}\\x1b[0m,")
            print(f"accuracy={random.random()}")
        open("name.txt", "w").write(options.name)
    """
    project.write("train.py", script)
    name = "a b; touch $HOME/'x"
    spec = {
        "command": "python train.py --lr {rate} --name {name}",
        "metrics": {"loss": r"val_loss: (\S+)", "accuracy": r"accuracy=(\S+)"},
        "params": {"name": name},
        "grid": {"rate": [3, 6]},
    }
    rows = sweeps.run(spec, "out")
    assert rows.loss.tolist() == [1, 2] and rows.accuracy.nunique() == 1
    steps = sweeps.load("out", "progress").query(f"trial == '{rows.trial[0]}'")
    assert steps[["step", "loss"]].to_numpy().tolist() == [[1, 3], [2, 1.5], [3, 1]]
    assert Path("out/files", rows.trial[0], "name.txt").read_text() == name
    assert sweeps.replay("out", rows.trial[1]).metrics == {"loss": 2, "accuracy": rows.accuracy[1]}


def test_a_shell_script_and_its_failures(project):
    script = """
        case $1 in
            good) echo '{"loss": 1, "seed_seen": '$2'}'; (sleep 99 &) ; echo '{"loss": 0.5}' ;;
            silent) echo "nothing to see" ;;
            broken) echo '{"loss": 1}'; echo "no such data set" >&2; exit 3 ;;
            slow) echo '{"loss": 1}'; sleep 99 ;;
        esac
    """
    project.write("train.sh", script)
    kinds = ["good", "silent", "broken", "slow"]
    spec = {"command": "sh train.sh {kind} {seed}", "grid": {"kind": kinds}, "timeout": 2}
    rows = sweeps.run(spec, "out").set_index("kind").loc[kinds]
    assert rows.status.tolist() == ["ok", "failed", "failed", "timeout"]
    assert (rows.loss["good"], rows.seed_seen["good"]) == (0.5, rows.seed["good"])
    assert "gave no metric" in rows.error["silent"]
    assert "exit status 3" in rows.error["broken"] and "no such data set" in rows.error["broken"]
    assert len(sweeps.load("out", "progress")) == 4


@pytest.mark.extras
def test_a_hydra_script(project):
    pytest.importorskip("hydra")
    script = """
        import logging, hydra
        @hydra.main(version_base=None, config_path="conf", config_name="config")
        def main(config):
            logging.getLogger(__name__).info("loss %s", config.net.hidden * config.rate)
        if __name__ == "__main__":
            main()
    """
    project.write("app.py", script)
    project.write("conf/config.yaml", "rate: 0.5\nnet: {hidden: 1}")
    spec = {"command": "python app.py net.hidden={net.hidden}", "metrics": {"loss": r"loss (\S+)"}}
    rows = sweeps.run(spec | {"grid": {"net.hidden": [8, 16]}}, "out")
    assert rows[["net.hidden", "loss"]].to_numpy().tolist() == [[8, 4], [16, 8]]
    assert len(list(Path("out/files").rglob("app.log"))) == 2 and not Path("outputs").exists()
    project.write("conf/config.yaml", "rate: 0.25\nnet: {hidden: 1}")
    with pytest.raises(sweeps.SpecError, match="conf/config.yaml"):
        sweeps.run(spec | {"grid": {"net.hidden": [8, 16]}}, "out")


def test_a_progress_bar_hides_no_step(project):
    script = """
        import json, tqdm
        print('options: {"rate": 1}', end="\\r\\n")
        for epoch in tqdm.trange(3):
            print(json.dumps({"loss": epoch}), end="\\r\\n")
    """
    project.write("train.py", script)
    assert "rate" not in sweeps.run({"command": "python train.py"}, "out")
    assert sweeps.load("out", "progress").loss.tolist() == [0, 1, 2]


def test_flags_reach_a_script_through_a_shell_and_again_in_a_replay(project):
    project.write("train.py", "import json, sys; print(json.dumps({'got': '|'.join(sys.argv)}))")
    command = """sh -c 'python train.py "$@"' sh {--augment} {--*}"""
    cases = [{"augment": True, "layers": {"value": [8, 4]}}, {"name": "$(x) y", "depth": 2}]
    rows = sweeps.run({"command": command, "grid": {"case": cases}}, "out")
    assert sorted(rows.got) == [
        "train.py|--augment|--layers|8|4",
        "train.py|--depth|2|--name|$(x) y",
    ]
    assert [sweeps.replay("out", trial).metrics["got"] for trial in rows.trial] == list(rows.got)


@pytest.mark.extras
def test_lightnings_bar_makes_a_step_for_each_epoch(project):
    script = """
        import torch, lightning
        class Net(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.w = torch.nn.Parameter(torch.zeros(1))
            def training_step(self, batch, _):
                return self.w.sum()
            def validation_step(self, batch, _):
                self.log("val_loss", [4.0, 3.0, 3.0, 1.0][self.current_epoch], prog_bar=True)
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)
        data = torch.utils.data.DataLoader(torch.zeros(4, 1))
        bar = lightning.pytorch.callbacks.TQDMProgressBar()
        lightning.Trainer(max_epochs=4, logger=False, callbacks=[bar]).fit(Net(), data, data)
    """
    project.write("train.py", script)
    sweeps.run({"command": "python train.py", "metrics": {"loss": r"val_loss=([\d.]+)"}}, "out")
    assert sweeps.load("out", "progress").loss.tolist() == [4, 3, 3, 1]
