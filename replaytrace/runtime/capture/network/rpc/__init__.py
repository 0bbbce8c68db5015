"""Records and replays grpc's clients.

grpc does its I/O on threads of its own, with TLS linked in. So its Python layer is given a stand-in for the native
channel below it, which logs each call's serialized messages, metadata and status. A rerun makes no native channel.
"""
