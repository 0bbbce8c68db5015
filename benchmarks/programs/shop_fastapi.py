"""A shop that asks a second service for each price and keeps its orders in SQLite."""

import asyncio
import socket
import sqlite3
import sys
import threading

import httpx
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI()
prices = httpx.AsyncClient(base_url=sys.argv[1], trust_env=False, timeout=60)
database = sqlite3.connect("shop.db", check_same_thread=False)
writing = threading.Lock()


class Order(BaseModel):
    item: str
    count: int


def store(item, total):
    with writing, database:
        return database.execute("insert into orders values (?, ?)", (item, total)).lastrowid


@app.post("/orders")
async def order(wanted: Order):
    total = (await prices.get(f"/{wanted.item}")).json()["price"] * wanted.count
    return {"order": await asyncio.to_thread(store, wanted.item, total), "total": total}


@app.post("/stop")
def stop():
    print(*database.execute("select count(*), sum(total) from orders").fetchone())
    server.should_exit = True
    return {}


database.execute("pragma synchronous = off")
database.execute("create table orders (item, total)")
# asyncio turns off Nagle's delay only on sockets that name their protocol.
listener = socket.socket(proto=socket.IPPROTO_TCP)
listener.bind(("127.0.0.1", 0))
listener.listen()
server = uvicorn.Server(uvicorn.Config(app, loop="asyncio", log_level="error", timeout_keep_alive=120))
print(listener.getsockname()[1], flush=True)
server.run([listener])
