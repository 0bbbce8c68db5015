"""Handles requests, and leaks: nothing ever leaves the audit log."""


class Receipt:
    def __init__(self, number):
        self.number = number
        self.body = bytes(1000 + number % 7)


class Audit:
    def __init__(self):
        self.entries = []


AUDIT = Audit()


def handle(number):
    receipt = Receipt(number)
    AUDIT.entries.append(receipt)
    return len(receipt.body)


print(sum(handle(number) for number in range(5000)), "bytes sent")
