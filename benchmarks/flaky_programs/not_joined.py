"""race: the main thread reads a result that a thread may not have stored yet."""

import threading

settings = {}


def parse(text):
    return dict(pair.split("=") for pair in text.split())


def load():
    settings["values"] = parse("port=80 host=a")  # cause


threading.Thread(target=load).start()
assert settings["values"]["port"] == "80"  # cause
