"""The times of a dataset's samples."""

from perfsuite.measuring.input_times import CallsByInput, SlowestInputs, seconds_by_input
from perfsuite.worker.messages import Timing


def test_a_large_dataset_keeps_few_names_and_still_knows_its_slowest_sample_on_both_sides():
    def launch(slowest, slow):
        seconds = [slow if n == 7 else 1 + n / 2**16 for n in range(20_000)]
        timings = (Timing(s, call_seconds=[s], inputs=[f"line {n}"]) for n, s in enumerate(seconds))
        return CallsByInput(list(map(slowest.take_names, timings)), len(seconds))

    of_head = SlowestInputs()
    base, head = launch(SlowestInputs(), 0.5), launch(of_head, 9)
    assert len(of_head.names) <= 2000
    assert [seconds_by_input([each], of_head.names)["line 7"] for each in (base, head)] == [0.5, 9]
