"""An editor's side of the Debug Adapter Protocol, for tests and benchmarks."""

import json
import queue
import subprocess
import threading


class Refused(Exception):
    """The adapter answered a request with a failure."""


class Client:
    def __init__(self, command, **options):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
        self.log = []
        self.thread = None
        self._seq, self._incoming = 0, queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        while header := self.process.stdout.readline():
            self.process.stdout.readline()
            self._incoming.put(json.loads(self.process.stdout.read(int(header.split(b":")[1]))))

    def send(self, command, **arguments):
        self._seq += 1
        payload = json.dumps({"seq": self._seq, "type": "request", "command": command, "arguments": arguments}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(payload), payload))
        self.process.stdin.flush()
        return self._seq

    def wait(self, wanted, since=0):
        """Return the first message from position `since` of the log on that `wanted` accepts."""
        while True:
            for message in self.log[since:]:
                if wanted(message):
                    return message
            since = len(self.log)
            self.log.append(self._incoming.get(timeout=120))

    def response(self, seq):
        return self.wait(lambda message: message.get("request_seq") == seq)

    def request(self, command, **arguments):
        since, seq = len(self.log), self.send(command, **arguments)
        response = self.wait(lambda message: message.get("request_seq") == seq, since)
        if not response["success"]:
            raise Refused(response["message"])
        return response["body"]

    def move(self, command, **arguments):
        """Send a request, and return the `stopped` event, which must come after the response."""
        self.request(command, **{"threadId": self.thread, **arguments})
        stopped = self.wait(lambda message: message.get("event") == "stopped", len(self.log))["body"]
        self.thread = stopped["threadId"]
        return stopped

    def start(self, **config):
        self.request("initialize", adapterID="replaytrace")
        self.request("launch", **config)
        self.wait(lambda message: message.get("event") == "initialized")
        return self.move("configurationDone")

    def frames(self, thread=None):
        return self.request("stackTrace", threadId=thread or self.thread)["stackFrames"]

    def where(self):
        top = self.frames()[0]
        return top["name"], top["line"]

    def scope(self, level=0, index=0):
        return self.request("scopes", frameId=self.frames()[level]["id"])["scopes"][index]["variablesReference"]

    def variables(self, reference, **page):
        return {
            one["name"]: one for one in self.request("variables", variablesReference=reference, **page)["variables"]
        }

    def locals(self, level=0):
        return {name: one["value"] for name, one in self.variables(self.scope(level)).items()}

    def output(self):
        return "".join(message["body"]["output"] for message in self.log if message.get("event") == "output")

    def close(self):
        self.request("disconnect")
        assert self.process.wait(60) == 0
        self.process.stdin.close()
        self.process.stdout.close()
