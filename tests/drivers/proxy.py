"""Stands in front of moto, to do what SQS may do and moto never does."""

import json
import threading
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Refusal(Exception):
    """Raised by a rule, to answer with this error code."""


class Proxy(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream = upstream
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = []
        # By action: a function of the request and of `forward`, which returns the answer.
        self.rules = {}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def requests(self, action):
        return [request for name, request in self.calls if name == action]

    def refuse(self, action, code):
        def rule(request, forward):
            raise Refusal(code)

        self.rules[action] = rule


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        action = self.headers["X-Amz-Target"].rpartition(".")[2]
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((action, request))
        rule = self.server.rules.get(action, lambda request, forward: forward(request))
        with suppress(OSError):
            try:
                self.answer(200, rule(request, self.forward))
            except Refusal as code:
                self.answer(400, {"__type": str(code), "message": "Refused."})

    def forward(self, request):
        headers = {name: value for name, value in self.headers.items() if name != "Content-Length"}
        upstream = HTTPConnection(self.server.upstream.host, self.server.upstream.port)
        try:
            upstream.request("POST", "/", json.dumps(request), headers)
            response = upstream.getresponse()
            answer = json.load(response)
        finally:
            upstream.close()
        if response.status != 200:
            raise Refusal(answer["__type"])
        return answer

    def answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass
