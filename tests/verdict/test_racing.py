from perfsuite.verdict.racing import is_unbeaten


def test_a_difference_under_its_threshold_neither_beats_nor_saves():
    quick, same_memory, small = [1.0, 100], [2.0, 99.5], [2.0, 50]
    assert not is_unbeaten(same_memory, [quick], [0.02, 0.02])
    assert is_unbeaten(small, [quick, small], [0.02, 0.02])
    assert is_unbeaten([1.01, 100], [quick], [0.02, 0.02])
