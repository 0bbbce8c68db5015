"""race: an audit sees a transfer half done."""

import threading


class Account:
    __slots__ = ("balance",)

    def __init__(self, balance):
        self.balance = balance


def note(amount):
    return f"{amount} moved"


def transfer(source, target):
    for _ in range(20):
        source.balance -= 5  # cause
        note(5)
        target.balance += 5  # cause


def audit(first, second):
    for _ in range(5):
        totals.append(first.balance + second.balance)  # cause


totals, accounts = [], (Account(100), Account(100))
workers = [threading.Thread(target=work, args=accounts) for work in (transfer, audit)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
assert set(totals) == {200}
