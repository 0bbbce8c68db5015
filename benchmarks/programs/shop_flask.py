"""A shop that asks a second service for each price and keeps its orders in SQLite."""

import json
import logging
import sqlite3
import sys
import threading
from contextlib import closing
from urllib.request import urlopen

from flask import Flask, request
from werkzeug.serving import make_server

app = Flask(__name__)
writing = threading.Lock()


def connect():
    database = sqlite3.connect("shop.db")
    database.execute("pragma synchronous = off")
    return closing(database)


@app.post("/orders")
def order():
    wanted = request.get_json()
    with urlopen(f"{sys.argv[1]}/{wanted['item']}", timeout=60) as reply:
        total = json.load(reply)["price"] * wanted["count"]
    with writing, connect() as database, database:
        number = database.execute("insert into orders values (?, ?)", (wanted["item"], total)).lastrowid
    return {"order": number, "total": total}


@app.post("/stop")
def stop():
    with connect() as database:
        print(*database.execute("select count(*), sum(total) from orders").fetchone())
    threading.Thread(target=server.shutdown).start()
    return {}


with connect() as database:
    database.execute("create table orders (item, total)")
logging.getLogger("werkzeug").setLevel(logging.ERROR)
server = make_server("127.0.0.1", 0, app, threaded=True)
server.daemon_threads = False
print(server.port, flush=True)
server.serve_forever()
