import pytest

from stackbuild.base.units import format_size


@pytest.mark.parametrize(
    ("size", "text"),
    [(0, "0 MB"), (1, "1 kB"), (999_500, "1 MB"), (999_500_000, "1.00 GB"), (2.5e9, "2.50 GB")],
)
def test_a_size_takes_the_unit_that_it_rounds_to(size, text):
    assert format_size(size) == text
