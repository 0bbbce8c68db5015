"""The network as a fork sees it: servers and clients played from the recording."""
