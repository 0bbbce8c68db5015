"""Serve a stand-in for the model and for a travel service on loopback, for as long as a command runs.

    python stand_in.py COMMAND...

The "model" is a few rules behind OpenAI's chat API: it calls each tool, then names the best-rated open hotel that
it was told of. The hotels are made up. The search answers from an old index, in which a closed one is still open.
"""

import json
import os
import random
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

OLD_INDEX = [
    {"name": "Hotel Miradouro", "rating": 4.8, "open": True},
    {"name": "Casa do Rio", "rating": 4.6, "open": True},
    {"name": "Pensao Azul", "rating": 4.1, "open": True},
]
CLOSED = {"Hotel Miradouro"}

# A live fork calls the address that the recording called, so every run from one folder uses the same port.
PORT_FILE = Path(".stand-in-port")


def next_message(messages):
    names = {call["id"]: call["function"]["name"] for m in messages for call in m.get("tool_calls", ())}
    results = {names[m["tool_call_id"]]: json.loads(m["content"]) for m in messages if m["role"] == "tool"}
    for tool in ("get_weather", "search_hotels"):
        if tool not in results:
            function = {"name": tool, "arguments": json.dumps({"city": "Lisbon"})}
            call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
            return {"role": "assistant", "content": None, "tool_calls": [call]}
    hotels = [hotel for hotel in results["search_hotels"] if hotel.get("open", True)]
    best = max(hotels, key=lambda hotel: hotel.get("rating", 0), default={"name": "None of them"})
    return {"role": "assistant", "content": best["name"]}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        message = next_message(json.loads(body)["messages"])
        choice = {"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": len(json.dumps(message)) // 4}
        self.reply({"id": "1", "object": "chat.completion", "model": "stand-in", "choices": [choice], "usage": usage})

    def do_GET(self):
        url = urlsplit(self.path)
        if url.path == "/search":
            self.reply({"indexed": "14 months ago", "hotels": OLD_INDEX})
        elif url.path == "/weather":
            self.reply({"forecast": "sunny, 24 C"})
        else:
            self.reply({"status": "closed" if dict(parse_qsl(url.query)).get("hotel") in CLOSED else "open"})

    def reply(self, data):
        body = json.dumps(data).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def listen():
    ports = [int(PORT_FILE.read_text())] if PORT_FILE.exists() else random.sample(range(20000, 30000), 20)
    for port in ports:
        try:
            server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        except OSError:
            continue
        PORT_FILE.write_text(str(port))
        return server
    sys.exit(f"Port {ports[-1]} is in use. Delete {PORT_FILE} and record again.")


def main(command):
    if not command:
        sys.exit(__doc__)
    with listen() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_KEY": "none",
            "TRAVEL_API": url,
            "no_proxy": "127.0.0.1",
        }
        return subprocess.run(command, env=os.environ | settings).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
