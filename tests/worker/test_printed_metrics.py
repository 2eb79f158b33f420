"""Which of the things that a command prints are steps."""

import io
import re

from tqdm import tqdm

from sweeps.worker.printed_metrics import PrintedMetrics


def steps_in(text, **patterns):
    """They must be the same whether it comes at once or byte by byte."""
    content, found = text.encode(), []
    patterns = {name: re.compile(each) for name, each in patterns.items()}
    for pieces in ([content], [bytes([byte]) for byte in content]):
        reader = PrintedMetrics(patterns)
        found.append([*(step for piece in pieces for step in reader.read(piece)), *reader.finish()])
    assert found[0] == found[1]
    return found[0]


def losses_in(text):
    return [step["loss"] for step in steps_in(text, loss=r"val_loss[=: ]+([\d.]+)")]


def test_patterns_make_a_step_when_all_have_matched_or_one_repeats():
    text = 'a=1\na=2e-1\nother\nb=inf\n{"c": 1}\n{not json}\nb=low a=3;'
    steps = steps_in(text, a=r"a=(\S+)", b=r"b=(\S+)")
    assert steps == [{"a": 1}, {"a": 0.2, "b": float("inf")}, {"c": 1}, {"a": 3, "b": "low"}]


def test_equal_lines_are_steps_also_with_windows_line_ends():
    assert losses_in("val_loss=1\r\n" * 3) == [1, 1, 1]


def bars(losses, **options):
    screen = io.StringIO()
    for loss in losses:
        with tqdm(total=2, file=screen, **options) as bar:
            bar.set_postfix(val_loss=9)
            bar.set_postfix(val_loss=loss)
    return screen.getvalue()


def test_a_bar_for_each_epoch_counts_as_it_is_left():
    assert losses_in(bars([3, 3, 1])) == [3, 3, 1]


def test_erased_bars_give_only_their_last_value():
    assert losses_in(bars([3, 2, 1], leave=False)) == [1]


def test_lines_that_are_written_above_a_bar_are_steps():
    screen = io.StringIO()
    for loss in tqdm([3, 3, 1], file=screen):
        tqdm.write(f"val_loss={loss}", file=screen)
    assert losses_in(screen.getvalue()) == [3, 3, 1]


def test_a_bar_like_that_of_keras():
    epoch = "Epoch\n\r1/2 - loss: 9\b\b\r2/2 - loss: 8\b\b\r2/2 - loss: 7 - val_loss: {}\n"
    text = "".join(map(epoch.format, [3, 3, 1]))
    steps = steps_in(text, train=r" loss: (\S+)", loss=r"val_loss: (\S+)")
    assert steps == [{"train": 7, "loss": loss} for loss in (3, 3, 1)]


def test_a_value_that_a_bar_goes_on_showing_counts_once():
    text = "\r1/2 val_loss=3\r2/2 val_loss=3 Saved.\nDone.\n\r2/2 val_loss=3\n"
    assert losses_in(text) == [3]
