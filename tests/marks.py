"""Leaves cases of a parametrised test to `make test-long`."""

import pytest


def long(*values, **options):
    return pytest.param(*values, marks=pytest.mark.long, **options)


def some_quick(cases, quick):
    """Each case is a tuple of values, or one value. All but the `quick` ones are long."""
    assert set(quick) <= set(cases)
    return [
        case if case in quick else long(*case if isinstance(case, tuple) else [case])
        for case in cases
    ]
