"""Prices an order. The discount divides by 10 where it should divide by 100."""

import json


class Cart:
    def __init__(self, items):
        self.items = items

    def total(self):
        total = 0
        for item in self.items:
            price = item["price"] * item["count"]
            if item["price"] > 20:
                price -= discount(item)
            total += price
        return total


def discount(item):
    percent = item.get("off", 0)
    saved = item["price"] * item["count"] * percent // 10
    return saved


def charge(cart):
    amount = cart.total()
    print("charging", amount)
    if amount < 0:
        raise ValueError(f"cannot charge {amount}")
    return amount


def main():
    with open("order.json") as file:
        items = json.load(file)
    cart = Cart(items)
    print("items:", len(items))
    paid = charge(cart)
    print("paid", paid)


main()
