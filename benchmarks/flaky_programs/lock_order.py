"""race: two threads take two locks in opposite orders."""

import threading

orders, stock = threading.Lock(), threading.Lock()


def log(text):
    return text.upper()


def sell():
    with orders:
        log("selling")
        with stock:  # cause
            log("sold")


def restock():
    with stock:
        log("restocking")
        with orders:  # cause
            log("restocked")


workers = [threading.Thread(target=sell), threading.Thread(target=restock)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
