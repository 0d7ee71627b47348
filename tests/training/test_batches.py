import itertools
import os
from collections import Counter

import numpy as np
import pytest

from edgestereo import InputError
from edgestereo.training.batches import BatchLoader
from edgestereo.training.task import SampleLoader
from tests.training.support import CPU


def index_and_process(index, skipped):
    return np.array(index), np.array(os.getpid())


def test_each_batch_is_replayed_apart_wherever_the_stream_starts():
    def numbers(first_step, count):
        stream = BatchLoader([SampleLoader(1, index_and_process, replays=3)], CPU).stream(
            0, first_step
        )
        return [int(batch[0]) for batch in itertools.islice(stream, count)]

    whole = numbers(0, 96)
    assert Counter(whole) == dict.fromkeys(range(32), 3)
    assert len(set(whole[:16])) == 16
    for first_step in (5, 21, 47, 48, 70):
        assert numbers(first_step, 96 - first_step) == whole[first_step:]


def test_a_new_phase_keeps_the_workers_and_drops_what_they_drew_ahead():
    batches = BatchLoader(
        [SampleLoader(1, index_and_process), SampleLoader(2, index_and_process)], CPU, workers=1
    )
    (early, process), (late, same_process) = next(batches.stream()), next(batches.stream(1, 3))
    assert (early.tolist(), late.tolist()) == ([0], [6, 7])
    assert int(process) == int(same_process[0]) != os.getpid()


def unreadable(index, skipped):
    raise InputError("20 samples in a row could not be read.")


def test_a_workers_error_arrives_without_its_traceback():
    with pytest.raises(InputError, match=r"^20 samples in a row could not be read\.$"):
        next(BatchLoader([SampleLoader(1, unreadable)], CPU, workers=1).stream())
