"""random: one of many draws can be zero."""

import random

names = [random.choice("abc") for _ in range(20)]
price = random.uniform(1, 5)
quantity = random.randint(0, 5)  # cause
print(names, price / quantity)
