"""A Flask app whose audit log keeps every cart. It serves itself the number of requests that it is given."""

import sys

from flask import Flask, jsonify

app = Flask(__name__)
AUDIT = []


class Item:
    def __init__(self, number):
        self.name = f"item {number}"
        self.tags = [number + 1000]


@app.get("/cart/<int:number>")
def cart(number):
    items = [Item(number * 100 + offset) for offset in range(100)]
    AUDIT.append(items)
    return jsonify(count=len(items))


client = app.test_client()
for request in range(int(sys.argv[1])):
    client.get(f"/cart/{request}")
