"""test-order: a test leaves a value in a shared context. Modelled on canonical-ols/talisker#555."""

context = {}


def bind(**values):
    for name, value in values.items():
        context[name] = value  # cause


def test_nothing():
    assert 1 + 1 == 2


def test_bind():
    assert bind() is None
    bind(request_id="7")
    assert context["request_id"] == "7"


def test_upper():
    assert "a".upper() == "A"


def test_starts_empty():
    assert not context
