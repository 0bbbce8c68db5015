"""Simulates the network for a fork, by playing the program's servers and clients from the recording.

`sockets` has the entry point, SimulatedNetwork. It gives each socket a Connection: a recorded server or client
(`peers`), another socket of the same process (`loopback`), or a datagram socket (`datagrams`).
"""
