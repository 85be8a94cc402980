"""Loopback HTTP servers that a test starts and stops."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from helpers.checkpoints import make_byte_tokenizer
from helpers.fakes import make_completion


@contextmanager
def run_http_server(handle):
    """Serve HTTP on a free loopback port, and yield the base URL.

    `handle(request, body)` returns `(status, content[, content_length[, headers]])`.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content, *optional_fields = handle(self, json.loads(body) if body else None)
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            self.send_header(
                "Content-Length", str(optional_fields[0] if optional_fields else len(content))
            )
            for header in dict(*optional_fields[1:]).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

        def handle_error(self, *_):
            pass  # Some tests kill the client during a request.

    with Server(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


class FakeCompletionsApi:
    """A handler for OpenAI's /models and /completions endpoints that serves the model `tiny`.

    `respond` maps the prompt text to the output text, or to a raw `(status, content)` response.
    """

    def __init__(self, respond):
        self.respond = respond
        self.card = {"id": "tiny"}
        self.bodies, self.prompts, self.headers = [], [], []
        self._tokenizer = make_byte_tokenizer()

    def __call__(self, request, body):
        self.headers.append(request.headers)
        if request.path == "/v1/models":
            return 200, {"data": [self.card]}
        prompt = self._tokenizer.decode(body["prompt"])
        self.bodies.append(body)
        self.prompts.append(prompt)
        response = self.respond(prompt)
        if isinstance(response, tuple):
            return response
        completion = make_completion(response, body["stop"] or (), body["max_tokens"])
        choice = {
            "text": completion.text,
            "finish_reason": "length" if completion.truncated else "stop",
        }
        return 200, {
            "choices": [choice],
            "usage": {"completion_tokens": completion.output_token_count},
        }
