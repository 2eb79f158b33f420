import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweeps
from sweeps import Data, StoredTrial
from sweeps.experiments.classifier import Classifier
from sweeps.experiments.classify.experiment import Classify, classify, landscape
from sweeps.experiments.training.model import Model
from sweeps.planning.spec import PACKAGED
from sweeps.specs import dialects

SHARED = Path(__file__).parents[3].parent / "shared" / "data"
WORDS = dialects.table()


def text(content):
    return Data(content, "words.csv", content.encode())


def waves(seed, count=90):
    """Rising, flat and falling ramps of unequal lengths, in large units, by a constant channel."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    ramps = [np.linspace(-1, 1, rng.integers(6, 12)) * (label - 1) for label in labels]
    ramps = [5000 + 100 * (ramp + 0.1 * rng.standard_normal(len(ramp))) for ramp in ramps]
    frames = [np.column_stack([ramp, np.full(len(ramp), 0.1)]) for ramp in ramps]
    return Data(f"waves {seed}", "data", (frames, np.array(["NA", "007", "up"])[labels]))


def stored(seed=0, **parameters):
    result = classify(seed=seed, keep={"weights", "curves"}, **parameters)
    arguments = vars(Classify.of(parameters)) | {"seed": seed}
    return result, StoredTrial("t", "1", "classify", arguments, result.files, None)


def test_the_example_file_is_what_its_script_writes():
    assert (PACKAGED / "dialects.csv").read_text() == WORDS


def test_splits_are_stratified_and_keep_identical_sequences_together():
    rng = np.random.default_rng(0)
    words = [f"w{number}" for number in rng.integers(400, size=1000)]
    frame = pd.DataFrame({"sequence": words, "label": [min(int(w[1:]) % 5, 2) for w in words]})
    task = Classify(data=Data("twins", "data", frame))
    parts = task.split(1)
    assert (np.sum(parts, axis=0) == 1).all()
    assert sum(frame.sequence[part].nunique() for part in parts) == frame.sequence.nunique()
    for part, share in zip(parts, [0.64, 0.16, 0.2], strict=True):
        np.testing.assert_allclose(
            frame.label.groupby(frame.label).count() * share,
            frame.label[part].value_counts().sort_index(),
            atol=6,
        )
    assert np.array_equal(parts, task.split(1))
    assert np.array_equal(parts[2], task.split(2)[2])
    assert not np.array_equal(parts[1], task.split(2)[1])


def test_frames_are_scaled_by_the_training_part_and_the_test_set_changes_nothing():
    data, test = waves(0), waves(1)
    result, trial = stored(data=data, test_data=test, noise=0.1, refit=False)
    train = Classify(data=data, test_data=test).split(0)[0][:90]
    steps = np.concatenate([f for f, used in zip(data.content[0], train, strict=True) if used])
    about = json.loads(result.files["network.json"])
    assert about["mean"] == pytest.approx(steps.mean(axis=0))
    assert about["deviation"] == pytest.approx([steps[:, 0].std(), 1])

    labelled = Classifier([Model.of(trial)]).predict(test.content[0])
    assert result.metrics["test_accuracy"] == np.mean(labelled.label == test.content[1]) > 0.9
    other, _ = stored(data=data, test_data=waves(2), noise=0.1, refit=False)
    assert np.array_equal(*(r.tables["curves"]["train_mse"] for r in (result, other)))
    assert classify(data=data, test_data=test).metrics["train_mse"] != result.metrics["train_mse"]


def test_new_data_must_be_like_the_training_data(tmp_path):
    network = Classifier([Model.of(stored(data=text(WORDS), max_epochs=1)[1])])
    (tmp_path / "new.csv").write_text("Sequence\nabc\n\nabxd\n")
    with pytest.raises(ValueError, match="new.csv, row 4: the symbol 'x' is not in the training"):
        network.predict(tmp_path / "new.csv")
    with pytest.raises(ValueError, match="holds frames of 2, and the training data symbols"):
        network.predict(np.ones((1, 5, 2)))
    alone, among = network.predict(["dcd"]), network.predict(["dcd", "ab"])
    pd.testing.assert_frame_equal(alone, among[:1], atol=1e-5)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"test_data": text("sequence,label\nab,east\nab,north\n")}, "row 3, .*'north' is not in"),
        ({"test_data": text("sequence,label\nab,east\naz,west\n")}, "row 3: the symbol 'z'"),
        ({"data": text(WORDS + "abcd,East\n")}, "row 602: .* 'East'; write 'east'"),
        ({"data": text("word,kind" + WORDS[14:]), "sequence": 0, "label": 1}, "is a header"),
        ({"data": text("sequence,label\nab,x\nba,x\n")}, "two classes are needed"),
        ({"data": text("sequence,label\nab,x\nba,y\n")}, "holds out nothing"),
        ({"data": text("sequence,label\n0.5,x\n0.7,y\n")}, "set `record`"),
        ({"noise": 0.1}, "holds symbols"),
    ],
)
def test_refusals(parameters, message):
    with pytest.raises(ValueError, match=message):
        Classify.of({"data": text(WORDS)} | parameters).check()


def test_the_landscape_is_the_training_error():
    data = waves(0)
    _, trial = stored(data=data, max_epochs=2, dtype="float64", refit=False)
    scores = Classifier([Model.of(trial)]).predict(data.content[0]).drop(columns="label")
    errors = scores - pd.get_dummies(data.content[1], prefix="score")
    weights, _, sse, _ = landscape(trial)
    expected = np.sum(errors.to_numpy(float)[Classify(data=data).split(0)[0]] ** 2)
    assert sse(weights[None])[0] == pytest.approx(expected)


def test_a_search_cannot_select_on_the_test_set(tmp_path):
    with pytest.raises(sweeps.SpecError, match="test_accuracy"):
        sweeps.run("classify", out=tmp_path, set={"search.maximize": "test_accuracy"})


def test_search_then_label_a_new_file(shared_ray, tmp_path):
    small = {"search.candidates": 3, "repeats": 2}
    trials = sweeps.run("classify", out=tmp_path / "search", set=small)
    assert trials[trials.phase == "confirm"].test_accuracy.mean() > 0.9
    (tmp_path / "new.csv").write_text("sequence\nabcdabcdabcda\nacacacacacaca\ndcbadcbadcbad\n")
    labelled = sweeps.predict(tmp_path / "search", tmp_path / "new.csv")
    assert labelled.set_index("row").label.to_dict() == {2: "east", 3: "south", 4: "west"}


def test_the_best_of_a_grid_over_arrays_is_trained_again_if_not_kept(shared_ray, tmp_path):
    grid = {"learning_rate": [0, 0.1]}
    spec = {"experiment": "classify", "params": {"data": waves(0).content}, "grid": grid}
    sweeps.run(spec, out=tmp_path)
    frames, labels = waves(1).content
    assert np.mean(sweeps.predict(tmp_path, frames).label == labels) > 0.9


@pytest.mark.skipif(not SHARED.is_dir(), reason="the public data sets are not in ../shared/data")
@pytest.mark.parametrize(
    ("name", "columns", "shape"),
    [
        ("splice.data", {"label": 0, "sequence": 2}, (3190, 3005, 3, 8, 60, 60)),
        ("JapaneseVowels_TEST.ts", {}, (370, 370, 9, 12, 7, 29)),
    ],
)
def test_public_files_read_as_they_are(name, columns, shape):
    c = Classify(data=Data(name, name, (SHARED / name).read_bytes()), **columns).corpus()
    counts = len(c.labels), len(set(c.twins)), len(c.classes), len(c.alphabet) or c.values.shape[1]
    assert (*counts, c.lengths.min(), c.lengths.max()) == shape
