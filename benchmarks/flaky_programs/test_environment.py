"""test-order: a fixture sets a variable of the environment, and restores only another."""

import os

import pytest


def currency():
    return os.getenv("SHOP_CURRENCY", "EUR")


@pytest.fixture
def american():
    os.environ["SHOP_LANGUAGE"] = "en"
    os.environ["SHOP_CURRENCY"] = "USD"  # cause
    yield
    del os.environ["SHOP_LANGUAGE"]


@pytest.mark.parametrize("number", range(30))
def test_numbers(number):
    assert number >= 0


def test_dollars(american):
    assert currency() == "USD"


def test_default():
    assert currency() == "EUR"
