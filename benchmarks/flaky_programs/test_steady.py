"""none: a test that is simply wrong, after one that changes shared state."""

seen = []


def test_appends():
    seen.append(1)


def test_mean():
    assert sum([1, 2]) // 2 == 1.5
