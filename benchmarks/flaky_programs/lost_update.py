"""race: two threads add to one counter through a helper."""

import threading


class Stats:
    def __init__(self):
        self.hits = 0

    def weight(self, page):
        return 1 + page % 2

    def visit(self, page):
        self.hits += self.weight(page)  # cause


stats = Stats()


def browse():
    for page in range(200):
        stats.visit(page)


workers = [threading.Thread(target=browse) for _ in range(2)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
assert stats.hits == 600
