"""Two box offices sell from one stock of tickets. Very rarely, a ticket is sold twice."""

import threading

stock = {"left": 1000}
sold = []


def issue(office, number):
    sold.append(f"ticket {number} from {office}")


def sell(office):
    for _ in range(500):
        left = stock["left"]
        if left > 0:
            issue(office, left)
            stock["left"] = left - 1


offices = [threading.Thread(target=sell, args=(name,)) for name in ("north", "south")]
for office in offices:
    office.start()
for office in offices:
    office.join()
assert stock["left"] == 1000 - len(sold), f"{len(sold)} tickets were sold, but {stock['left']} are left"
print("sold out")
