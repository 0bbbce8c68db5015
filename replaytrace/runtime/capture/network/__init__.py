"""Sockets, TLS, name look-ups and polling.

| Part | Modules |
|---|---|
| Hooks, which run in every mode | `endpoints`, `sockets`, `transfers`, `tls`, `certificates`, `dns`, `polling` |
| Reading a log's traffic, here and in the timeline | `traffic`, `exchanges`, `http` |
| The peers that a fork simulates | `world`, `lines`, `peers`, `datagrams`, `upstream`, `secure`, `edits` |
"""
