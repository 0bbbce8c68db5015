"""test-order: a unittest case changes a library's state."""

import decimal
import unittest


class Prices(unittest.TestCase):
    def test_a_rounds(self):
        third = decimal.Decimal(1)
        decimal.getcontext().prec = 2  # cause
        self.assertEqual(str(third / 3), "0.33")

    def test_b_parses(self):
        self.assertEqual(decimal.Decimal("1.5"), 1.5)

    def test_c_adds(self):
        self.assertEqual(decimal.Decimal("10.25") + 1, decimal.Decimal("11.25"))


unittest.main()
