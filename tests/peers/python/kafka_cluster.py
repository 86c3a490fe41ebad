"""librdkafka's mock cluster of two brokers, and its real producer, under a test's control by HTTP.

The mock knows neither TLS nor SASL, so `secure` puts a proxy in front of it that wants both.
"""

import base64
import ctypes
import hashlib
import hmac
import json
import socket
import ssl
import struct
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import confluent_kafka

PACKAGE = Path(confluent_kafka.__file__).parent
rdkafka = ctypes.CDLL(str(next(PACKAGE.parent.glob("confluent_kafka*/**/librdkafka*"))))
rdkafka.rd_kafka_new.restype = rdkafka.rd_kafka_mock_cluster_new.restype = ctypes.c_void_p
rdkafka.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
handle = ctypes.c_void_p(rdkafka.rd_kafka_new(0, None, None, 0))
cluster = ctypes.c_void_p(rdkafka.rd_kafka_mock_cluster_new(handle, 2))
BROKERS = rdkafka.rd_kafka_mock_cluster_bootstraps(cluster).decode()

SASL_HANDSHAKE, SASL_AUTHENTICATE, API_VERSIONS = 17, 36, 18
AUTHENTICATION_FAILED = 58


def mock(name, *arguments):
    encoded = [it.encode() if isinstance(it, str) else it for it in arguments]
    getattr(rdkafka, f"rd_kafka_mock_{name}")(cluster, *encoded)


def produce(topic, codec, messages):
    failures = []
    producer = confluent_kafka.Producer({"bootstrap.servers": BROKERS, "compression.type": codec})
    for message in messages:
        producer.produce(topic, **message, on_delivery=lambda error, _: failures.append(error))
    producer.flush()
    assert not any(failures), failures


def sign_in(mechanism, password):
    """Is sent each message of the client, and yields the answer. None refuses (RFC 4616, 5802)."""
    first = yield
    if mechanism == "PLAIN":
        yield b"" if first.split(b"\0")[2] == password else None
    hash_name, bare = "sha" + mechanism[-3:], first.split(b",", 2)[2]
    challenge = bare.split(b",")[1] + b"server,s=" + base64.b64encode(b"salt") + b",i=4096"
    final, proof = (yield challenge).split(b",p=")
    salted = hashlib.pbkdf2_hmac(hash_name, password, b"salt", 4096)
    client_key = hmac.digest(salted, b"Client Key", hash_name)
    signed = b",".join([bare, challenge, final])
    signature = hmac.digest(hashlib.new(hash_name, client_key).digest(), signed, hash_name)
    is_right = base64.b64decode(proof) == bytes(a ^ b for a, b in zip(client_key, signature))
    verifier = hmac.digest(hmac.digest(salted, b"Server Key", hash_name), signed, hash_name)
    yield b"v=" + base64.b64encode(verifier) if is_right else None


def frames(connection):
    stream = connection.makefile("rb")
    while size := stream.read(4):
        yield stream.read(int.from_bytes(size))


def send(connection, frame):
    connection.sendall(len(frame).to_bytes(4) + frame)


def guard(client, port, password):
    broker = socket.create_connection(("127.0.0.1", port))
    replies, is_signed_in = frames(broker), False
    for frame in frames(client):
        key, _, correlation, name_length = struct.unpack_from(">hh4sh", frame)
        body = frame[10 + name_length :]
        if key == SASL_HANDSHAKE:
            mechanism = body[2:].decode()
            steps = sign_in(mechanism, password)
            next(steps)
            send(client, correlation + struct.pack(">hi", 0, 1) + body)
        elif key == SASL_AUTHENTICATE:
            answer = steps.send(body[4:])
            is_signed_in = answer is not None and not answer.startswith(b"r=")
            code, answer = (AUTHENTICATION_FAILED, b"") if answer is None else (0, answer)
            head = struct.pack(">hhi", code, -1, len(answer))
            send(client, correlation + head + answer + bytes(8))
        elif key == API_VERSIONS or is_signed_in:
            send(broker, frame)
            send(client, next(replies))
        else:
            return


def secure(certificate, key, password):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    def admit(client, port):
        guard(tls.wrap_socket(client, server_side=True), port, password.encode())

    def serve(listener, port):
        while True:
            threading.Thread(target=admit, args=[listener.accept()[0], port], daemon=True).start()

    for broker, address in enumerate(BROKERS.split(","), start=1):
        listener = socket.create_server(("127.0.0.1", 0))
        port = int(address.rpartition(":")[2])
        threading.Thread(target=serve, args=[listener, port], daemon=True).start()
        mock("broker_set_host_port", broker, "127.0.0.1", listener.getsockname()[1])
    return f"127.0.0.1:{listener.getsockname()[1]}"


class Control(BaseHTTPRequestHandler):
    def do_POST(self):
        name, *arguments = json.loads(self.rfile.read(int(self.headers["content-length"])))
        own = {"produce": produce, "secure": secure}
        result = own[name](*arguments) if name in own else mock(name, *arguments)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(result).encode())


control = HTTPServer(("127.0.0.1", 0), Control)
print(f"http://127.0.0.1:{control.server_port} {BROKERS}", flush=True)
control.serve_forever()
