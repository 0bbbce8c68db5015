"""Sends 30 orders to the service on the socket app.sock, and counts the statuses of the replies."""

from collections import Counter
from functools import partial

import httpx

products = ["mug", "plate", "spoon"] * 10
products[19] = "lamp"
# The retries wait for the server to start.
with httpx.Client(transport=httpx.HTTPTransport(uds="app.sock", retries=8), base_url="http://parcels") as client:
    ask = partial(client.get, headers={"Connection": "close"})
    replies = [ask(f"/boxes/{name}?quantity={n}") for n, name in enumerate(products, 1)]
print(dict(Counter(reply.status_code for reply in replies)))
