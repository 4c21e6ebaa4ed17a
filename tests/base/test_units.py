import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfsuite.base.units import format_quantity, parse_quantity


@pytest.mark.parametrize(
    ("written", "unit", "value"),
    [
        ("80ms", "s", 0.08),
        (" 80 MS ", "s", 0.08),
        ("80\N{NO-BREAK SPACE}ms", "s", 0.08),
        ("5 \N{MICRO SIGN}s", "s", 5e-6),
        ("1,5 s", "s", 1.5),
        ("0,125 s", "s", 0.125),
        ("10min", "s", 600),
        ("0.6 GB", "B", 6e8),
        ("600MiB", "B", 600 * 2**20),
        ("2 %", "%", 0.02),
        ("50 / s", "1/s", 50),
    ],
)
def test_reads_quantities(written, unit, value):
    assert parse_quantity(written, unit) == pytest.approx(value)


@pytest.mark.parametrize(
    ("written", "unit", "message"),
    [
        (2, "%", 'ambiguous.*"2%" or "200%"'),
        (0.02, "%", 'ambiguous.*"0.02%" or "2%"'),
        (80, "s", "without a unit"),
        ("1,500 ms", "s", "thousands or decimals"),
        ("80MB", "s", "cannot read"),
        ("10m", "s", "10min"),
        ("-1s", "s", "above zero"),
        ("1e999s", "s", "finite"),
        (True, "s", "cannot read"),
    ],
)
def test_refuses_what_it_would_have_to_guess(written, unit, message):
    with pytest.raises(ValueError, match=message):
        parse_quantity(written, unit)


@given(st.floats(1e-9, 1e12), st.sampled_from(["s", "B", "1/s"]))
def test_what_is_shown_can_be_read_back(value, unit):
    assert parse_quantity(format_quantity(value, unit), unit) == pytest.approx(value, rel=0.01)


@given(st.text("0123456789.,_e+- ms%", max_size=12))
def test_any_text_is_a_positive_amount_or_a_value_error(text):
    try:
        value = parse_quantity(text, "s")
    except ValueError:
        return
    assert 0 < value < float("inf")
