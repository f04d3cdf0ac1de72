"""Servers on 127.0.0.1 that stand in for remote models, and can misbehave."""

import base64
import io
import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import torch
from PIL import Image


@contextmanager
def serving(respond):
    """`respond(request, body)` gives a status, and a reply as JSON or bytes. Yields the address."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self):
            status, reply = respond(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Inference:
    """The Open Inference Protocol for a model of 28×28 bytes. `fault(images)` may give a reply in its place."""

    def __init__(self, model):
        self.model, self.fault, self.batches, self.headers = model, lambda images: None, [], []

    def __call__(self, request, body):
        self.headers.append(dict(request.headers))
        if request.command == "GET":
            return 200, {"name": "m", "inputs": [{"name": "pixels", "datatype": "UINT8", "shape": [-1, 28, 28, 1]}]}
        (tensor,) = json.loads(body)["inputs"]
        assert (tensor["name"], tensor["datatype"]) == ("pixels", "UINT8")
        images = torch.tensor(tensor["data"], dtype=torch.uint8).view(tensor["shape"]).permute(0, 3, 1, 2)
        self.batches.append(len(images))
        with torch.no_grad():
            scores = self.model(images / 255).softmax(1)
        output = {"name": "scores", "datatype": "FP32", "shape": scores.shape, "data": scores.flatten().tolist()}
        return self.fault(images) or (200, {"outputs": [output]})


class Faces:
    """Rekognition's DetectFaces. `judge(picture)` gives the chance of Male, or None for no face."""

    def __init__(self, judge):
        self.judge, self.errors, self.calls = judge, [], 0

    def __call__(self, request, body):
        self.calls += 1
        if self.errors:
            return 400, {"__type": self.errors.pop(), "message": "no"}
        asked = json.loads(body)
        picture = Image.open(io.BytesIO(base64.b64decode(asked["Image"]["Bytes"])), formats=["PNG", "JPEG"])
        if min(picture.size) < 80 or request.headers["X-Amz-Target"] != "RekognitionService.DetectFaces":
            return 400, {"__type": "InvalidParameterException", "message": "no"}
        if (male := self.judge(np.asarray(picture))) is None:
            return 200, {"FaceDetails": []}
        gender = {"Value": "Male" if male > 0.5 else "Female", "Confidence": 100 * max(male, 1 - male)}
        bystander = {"BoundingBox": {"Width": 0.1, "Height": 0.1}, "Gender": {"Value": "Male", "Confidence": 99.0}}
        face = {"BoundingBox": {"Width": 0.8, "Height": 0.9}} | (
            {"Gender": gender} if "GENDER" in asked["Attributes"] else {}
        )
        return 200, {"FaceDetails": [bystander, face]}


_TSA = """
[tsa]
default_tsa = own
[own]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256, sha512
"""


@contextmanager
def timestamp_authority(folder, settings="clock_precision_digits = 3\naccuracy = millisecs:500"):
    """OpenSSL, behind HTTP. Yields its address; its root is `root.pem` in `folder`."""

    def openssl(command, given=b""):
        return subprocess.run(
            ["openssl", *command.split()], cwd=folder, input=given, capture_output=True, check=True
        ).stdout

    folder.mkdir(exist_ok=True)
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30"
    openssl(f"{new} -subj /CN=Root -keyout root.key -out root.pem -addext keyUsage=critical,keyCertSign")
    leaf = "-addext basicConstraints=CA:FALSE -addext extendedKeyUsage=critical,timeStamping"
    openssl(f"{new} -subj /CN=Clock -keyout signer.key -out signer.pem -CA root.pem -CAkey root.key {leaf}")
    (folder / "tsa.cnf").write_text(_TSA + settings)
    with serving(lambda _, body: (200, openssl("ts -reply -config tsa.cnf -queryfile /dev/stdin", body))) as address:
        yield address


@contextmanager
def registry(store, *options):
    """`mootcourt serve`, which is killed at the end. Yields its address."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, "-m", "mootcourt", "serve", "--store", store, "--port", str(port), *options]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
