import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweeps
from sweeps import Data, StoredTrial
from sweeps.experiments.classifier import Classifier
from sweeps.experiments.classify import first_revision
from sweeps.experiments.classify.experiment import Classify, classify, landscape
from sweeps.experiments.training.model import Model
from sweeps.planning.spec import PACKAGED
from sweeps.specs import dialects

SHARED = Path(__file__).parents[3].parent / "shared" / "data"
WORDS = dialects.table()
PLAIN = {"stack": 1, "refit": False, "max_epochs": 40}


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
    result, trial = stored(data=data, test_data=test, noise=0.1, **PLAIN)
    train = Classify(data=data, test_data=test).split(0)[0][:90]
    steps = np.concatenate([f for f, used in zip(data.content[0], train, strict=True) if used])
    about = json.loads(result.files["network.json"])
    assert about["mean"] == pytest.approx(steps.mean(axis=0))
    assert about["deviation"] == pytest.approx([steps[:, 0].std(), 1])

    labelled = Classifier([Model.of(trial)]).predict(test.content[0])
    assert result.metrics["test_accuracy"] == np.mean(labelled.label == test.content[1]) > 0.9
    other, _ = stored(data=data, test_data=waves(2), noise=0.1, **PLAIN)
    assert np.array_equal(*(r.tables["curves"]["train_mse"] for r in (result, other)))
    clean = classify(data=data, test_data=test, **PLAIN)
    assert clean.metrics["train_mse"] != result.metrics["train_mse"]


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
        ({"data": text("word,kind" + WORDS[14:]), "sequence": 0, "label": 1}, "may be a header"),
        ({"data": text("sequence,label\nab,x\nba,x\n")}, "two classes are needed"),
        ({"data": text("sequence,label\nab,x\nba,y\n")}, "holds out nothing"),
        ({"data": text("sequence,label\n0.5,x\n0.7,y\n")}, "set `record`"),
        ({"data": text("sequence,label\nab,1\nba,2\nbb,3\n")}, "set regression: true"),
        ({"cell": "lstm", "algorithm": "ertrl"}, "algorithm belongs to the SMRNN"),
        ({"fold": 5}, "5 folds count from 0"),
        ({"stack": 30}, "more than the 24 frames"),
        ({"noise": 0.1}, "holds symbols"),
    ],
)
def test_refusals(parameters, message):
    with pytest.raises(ValueError, match=message):
        Classify.of({"data": text(WORDS)} | parameters).check()


def test_the_landscape_is_the_training_error():
    data = waves(0)
    _, trial = stored(data=data, max_epochs=2, refit=False)
    scores = Classifier([Model.of(trial)]).predict(data.content[0]).drop(columns="label")
    errors = scores - pd.get_dummies(data.content[1], prefix="score")
    weights, _, sse, gradient = landscape(trial)
    expected = np.sum(errors.to_numpy(float)[Classify(data=data).split(0)[0]] ** 2)
    assert sse(weights[None])[0] == pytest.approx(expected, rel=1e-4)
    step = 1e-6 * np.random.default_rng(0).standard_normal(len(weights))
    ahead, behind = sse(np.array([weights + step, weights - step]))
    assert gradient(weights) @ step == pytest.approx((ahead - behind) / 2, rel=1e-5)


def test_a_search_cannot_select_on_the_test_set(tmp_path):
    with pytest.raises(sweeps.SpecError, match="test_accuracy"):
        sweeps.run("classify", out=tmp_path, set={"search.maximize": "test_accuracy"})


def test_search_then_label_a_new_file_with_the_confirmed_networks(tmp_path):
    small = {"search.candidates": 3, "repeats": 2, "search.space.cell": ["gru"]}
    trials = sweeps.run("classify", out=tmp_path / "search", set=small | {"params.max_epochs": 20})
    confirmed = trials[trials.phase == "confirm"]
    assert confirmed.test_accuracy.mean() > 0.9
    new = tmp_path / "new.csv"
    new.write_text("id,word\na,abcdabcdabcda\nb,acacacacacaca\nc,dcbadcbadcbad\n")
    labelled = sweeps.predict(tmp_path / "search", new, sequence="word")
    assert labelled.set_index("row").label.to_dict() == {2: "east", 3: "south", 4: "west"}
    each = [sweeps.predict(tmp_path / "search", new, t, sequence="word") for t in confirmed.trial]
    np.testing.assert_allclose(labelled.score_east, np.mean([e.score_east for e in each], axis=0))
    with pytest.raises(sweeps.SpecError, match="no option 'sequense'"):
        sweeps.predict(tmp_path / "search", new, sequense="word")


def test_the_best_of_a_grid_over_arrays_is_trained_again_if_not_kept(tmp_path):
    params, grid = {"data": waves(0).content, "max_epochs": 40}, {"learning_rate": [0, 0.02]}
    sweeps.run({"experiment": "classify", "params": params, "grid": grid}, out=tmp_path)
    network = Classifier.load(tmp_path)
    for frames, labels in (waves(1).content, waves(2, count=12).content):
        assert np.mean(network.predict(frames).label == labels) > 0.9


def test_a_wide_file_to_label_may_lack_the_labels_that_were_found_by_position(tmp_path):
    rows = np.column_stack([np.arange(20) % 2, np.random.default_rng(0).normal(size=(20, 6))])
    for name, columns in {"with.txt": rows, "without.txt": rows[:, 1:]}.items():
        np.savetxt(tmp_path / name, columns)
    data = text((tmp_path / "with.txt").read_text())
    network = Classifier([Model.of(stored(data=data, label=0, sequence=None, max_epochs=2)[1])])
    pd.testing.assert_frame_equal(*(network.predict(path) for path in tmp_path.iterdir()))


def test_the_scores_are_those_of_scikit_learn():
    metrics = pytest.importorskip("sklearn.metrics", reason="scikit-learn is the oracle")
    data, (frames, labels) = waves(0), waves(1, count=31).content
    labels[:9] = "up"
    result, trial = stored(data=data, test_data=Data("t", "test", (frames, labels)), max_epochs=5)
    predicted = Classifier([Model.of(trial)]).predict(frames)
    np.testing.assert_allclose(predicted.filter(like="score").sum(axis=1), 1, rtol=1e-5)
    f1 = metrics.f1_score(labels, predicted.label, average="macro")
    assert result.metrics["test_macro_f1"] == pytest.approx(f1) and f1 < 1
    counts = pd.DataFrame(result.tables["confusion"]).query("part == 'test'")
    matrix = counts.pivot(index="label", columns="predicted", values="count").fillna(0)
    assert np.array_equal(matrix, metrics.confusion_matrix(labels, predicted.label))


def test_folds_share_out_all_but_the_test_part_whatever_the_seed():
    splits = [Classify(data=waves(0), fold=fold, folds=3).split(seed=fold) for fold in range(3)]
    _, validation, test = map(np.array, zip(*splits, strict=True))
    assert (validation.sum(axis=0) + test[0] == 1).all() and (test == test[0]).all()
    assert validation.sum(axis=1).tolist() == [24, 24, 24]


def test_numeric_targets_are_predicted_in_their_own_units():
    series = np.random.default_rng(0).normal(size=(200, 8))
    result, trial = stored(data=Data("sums", "data", (series, 500 + 10 * series.sum(axis=1))))
    assert result.metrics["test_rmse"] < 0.2 * result.metrics["baseline_rmse"]
    predicted = Classifier([Model.of(trial)]).predict(np.full((1, 8), 0.25))
    assert predicted.prediction.item() == pytest.approx(520, abs=3)


def test_noise_leaves_the_momentum_alone():
    def error(function, noise):
        parameters = {"data": waves(0), "momentum": 0.9, "max_epochs": 5, "stop_mse": 0}
        return function(noise=noise, **parameters).metrics["train_mse"]

    assert error(classify, 1e-12) == pytest.approx(error(classify, 0), rel=1e-4)
    assert error(first_revision.classify, 1e-12) != pytest.approx(error(classify, 0), rel=1e-4)


def test_the_summary_says_when_nothing_was_learnt_and_what_flatters_the_score(tmp_path, capsys):
    series, labels = np.random.default_rng(0).normal(size=(40, 9)), ["a", "a", "a", "b"] * 10
    series[30, 4] = np.nan
    data, test_data = (series[:24], labels[:24]), (series[20:], labels[20:])
    params = {"data": data, "test_data": test_data, "learning_rate": 0, "max_epochs": 1}
    trials = sweeps.run({"experiment": "classify", "params": params}, out=tmp_path)
    assert trials.baseline_accuracy.item() == 0.75
    capsys.readouterr()
    sweeps.show(tmp_path)
    shown = " ".join(capsys.readouterr().out.split())
    assert "majority-class baseline 0.75: the model does not beat the baseline" in shown
    assert "4 test sequences are also in the training file" in shown
    assert "1 missing values (gaps) were filled by a straight line" in shown
    assert "Confusion matrix" in shown


@pytest.mark.parametrize(
    ("named", "cell"),
    [({}, "gru"), ({"hidden": 8}, "gru"), ({"segment": 5}, "smrnn"), ({"momentum": 0}, "smrnn")],
)
def test_a_parameter_of_the_smrnn_asks_for_that_network(named, cell):
    assert Classify.of({"data": waves(0), **named}).cell == cell


def test_the_defaults_learn_long_series_from_few():
    def bumps(seed, count):
        """A small dent, early or late, in a large wave that all series share."""
        rng, time, labels = np.random.default_rng(seed), np.arange(480), np.arange(count) % 2
        places = 150 + 100 * labels[:, None] + rng.integers(-20, 20, (count, 1))
        dents = np.exp(-(((time - places) / 10) ** 2)) + rng.normal(0, 0.1, (count, 480))
        return Data(f"bumps {seed}", "data", (5 * np.sin(time / 40) + dents, labels))

    assert classify(data=bumps(0, 40), test_data=bumps(1, 100)).metrics["test_accuracy"] > 0.95


def test_the_defaults_add_up_the_evidence_in_noisy_copies_of_a_template():
    rng = np.random.default_rng(0)
    templates, labels = rng.normal(size=(3, 200)), np.arange(130) % 3
    series = templates[labels] + rng.normal(0, 1.5, (130, 200))
    parts = {"data": slice(30), "test_data": slice(30, None)}
    files = {
        name: Data(f"copies {name}", name, (series[p], labels[p])) for name, p in parts.items()
    }
    assert classify(**files).metrics["test_accuracy"] > 0.95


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
