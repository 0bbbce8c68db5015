"""race: two threads each make the pool for one host. Modelled on urllib3/urllib3#204."""

import threading


class Pool:
    def __init__(self, host):
        self.host = host


class Manager:
    def __init__(self):
        self.pools = {}

    def pool_for(self, host):
        pool = self.pools.get(host)  # cause
        if pool is None:
            pool = Pool(host)
            self.pools[host] = pool  # cause
        return pool


manager, used = Manager(), []
clients = [threading.Thread(target=lambda: used.append(manager.pool_for("db"))) for _ in range(3)]
for client in clients:
    client.start()
for client in clients:
    client.join()
assert len({id(pool) for pool in used}) == 1
