"""Records and replays the network calls that libpq, libuv, libev and pyzmq make to the libraries below them.

A call to libc or OpenSSL becomes the input that the same call from Python would be, so one reader of traffic and one
simulated network serve both. A call on a descriptor that is not in the table is passed on untouched.
"""
