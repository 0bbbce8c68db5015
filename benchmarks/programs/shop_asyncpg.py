"""A FastAPI shop that keeps its prices and orders in PostgreSQL, through asyncpg."""

import contextlib
import socket
import sys

import asyncpg
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel


@contextlib.asynccontextmanager
async def lifespan(app):
    async with asyncpg.create_pool(sys.argv[1], min_size=4, max_size=4) as app.state.pool:
        yield


app = FastAPI(lifespan=lifespan)


class Order(BaseModel):
    item: str
    count: int


@app.post("/orders")
async def order(wanted: Order):
    async with app.state.pool.acquire() as database:
        total = await database.fetchval("select price from prices where item = $1", wanted.item) * wanted.count
        number = await database.fetchval("insert into orders values (default, $1, $2) returning id", wanted.item, total)
    return {"order": number, "total": total}


@app.post("/stop")
async def stop():
    print(*await app.state.pool.fetchrow("select count(*), sum(total) from orders"))
    server.should_exit = True
    return {}


# asyncio turns off Nagle's delay only on sockets that name their protocol.
listener = socket.socket(proto=socket.IPPROTO_TCP)
listener.bind(("127.0.0.1", 0))
listener.listen()
server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_keep_alive=120))
print(listener.getsockname()[1], flush=True)
server.run([listener])
