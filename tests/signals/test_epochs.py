import numpy as np
import pytest
from scipy.stats import zscore

from dreamr_bids.dataset.events import Event
from dreamr_bids.errors import InputError
from dreamr_bids.signals.epochs import Resampled, default_window, epoch_frames

SERIES = np.float32(zscore(np.random.default_rng(0).standard_normal((100, 3))))


@pytest.mark.parametrize(("start_time", "first"), [(0, 12), (1, 12), (2, 11), (9, 8)])
def test_epochs_follow_the_time_of_the_first_frame(start_time, first):
    view = Resampled(SERIES, 2, start_time, 2)
    span = view.epoch(20, (3.5, 9.5), 3)
    assert span == slice(first, first + 3)
    np.testing.assert_array_equal(view.values[span], SERIES[first : first + 3])


def test_an_epoch_outside_the_run_is_left_out():
    view = Resampled(SERIES, 2, 0, 2)
    assert [onset for onset in (-20, 50, 196) if view.epoch(onset, (4, 10), 3)] == [50]


def test_the_default_window_spans_the_response_to_the_shortest_class():
    assert default_window([Event(0, 30, "a"), Event(40, 12, "b")], 2) == (2, 18)
    assert default_window([Event(0, 0, "a")], 3) == (2, 8)
    with pytest.raises(InputError, match="fewer than two frames"):
        epoch_frames((8, 4), 2)


def test_overlapping_changes_are_averaged():
    spans, ones = [slice(0, 3), slice(2, 5)], np.ones((3, 3))
    change = Resampled(SERIES, 2, 0, 2).change_of_run(spans, [ones, 3 * ones])
    assert change[:6, 0].tolist() == [1, 1, 2, 3, 3, 0]


def test_a_faster_run_is_seen_at_the_models_times():
    def wave(times):
        return np.sin(times[:, None] / [5, 7])

    view = Resampled(np.float32(wave(3 + 0.8 * np.arange(300))), 0.8, 3, 2)
    expected = wave(view.start_time + view.tr * np.arange(120))
    np.testing.assert_allclose(view.values[3:-3], (expected / expected.std(0))[3:-3], atol=0.01)


def test_a_change_returns_to_the_runs_own_frames_exactly():
    view = Resampled(SERIES, 1, 0, 2)
    made = zscore(view.values + 0.2 * SERIES[:50])
    change = view.change_of_run([slice(0, 50)], [made - view.values])
    np.testing.assert_allclose(Resampled(SERIES + change, 1, 0, 2).values, made, atol=1e-5)
