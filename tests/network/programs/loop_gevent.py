from gevent import monkey

monkey.patch_all()

import os
import signal
import socket
import subprocess
import time

import gevent
from gevent.event import Event
from gevent.server import StreamServer


def shout(connection, address):
    connection.sendall(connection.recv(100).upper())


def talk(word):
    time.sleep(0.005)
    with socket.create_connection(("localhost", server.server_port)) as connection:
        connection.sendall(word)
        return connection.recv(100)


detour = False
print("begun")  # fork here
if detour:
    open(__file__).close()
server = StreamServer(("127.0.0.1", 0), shout)
server.start()
print([job.get() for job in [gevent.spawn(talk, word) for word in (b"a", b"b", b"c")]])
server.stop()
with gevent.Timeout(0.01, False):
    time.sleep(60)
print(gevent.get_hub().threadpool.apply(pow, (2, 5)))
told = Event()
gevent.signal_handler(signal.SIGUSR1, told.set)
os.kill(os.getpid(), signal.SIGUSR1)
print(told.wait(60))
print(subprocess.check_output(["echo", "from a child"]))
