"""librdkafka's mock cluster, driven by one JSON command on each line of standard input.

With a mechanism as the argument, the cluster stands behind a gate that speaks TLS and SASL, which the mock does not.
librdkafka's own client has to get through the gate first, so the gate is held to a second implementation.
"""

import base64
import hashlib
import hmac
import json
import os
import socket
import ssl
import struct
import subprocess
import sys
import threading
from contextlib import suppress

from confluent_kafka import Consumer, Producer, TopicPartition

USER, PASSWORD = "shop", "hunter2hunter2"
API_VERSIONS, METADATA, FIND_COORDINATOR, HANDSHAKE, AUTHENTICATE = 18, 3, 10, 17, 36
UNSUPPORTED_MECHANISM, AUTHENTICATION_FAILED = 33, 58


def make_certificates():
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    for name, rest in [("ca", ""), ("stranger", ""), ("broker", signed), ("client", signed)]:
        line = f"{new} -subj /CN={name} -keyout {name}.key -out {name}.pem {rest}"
        subprocess.run(line.split(), check=True, capture_output=True)


def plain():
    _, user, password = (yield b"").decode().split("\0")
    return b"" if (user, password) == (USER, PASSWORD) else None


def scram(digest):
    """The server's side of RFC 5802."""
    first = (yield b"").split(b",", 2)[2]
    asked = dict(part.split(b"=", 1) for part in first.split(b","))
    salt, nonce = os.urandom(16), asked[b"r"] + os.urandom(12).hex().encode()
    challenge = b"r=%s,s=%s,i=4096" % (nonce, base64.b64encode(salt))
    final, proof = (yield challenge).rsplit(b",p=", 1)
    salted = hashlib.pbkdf2_hmac(digest, PASSWORD.encode(), salt, 4096)
    said, key = b",".join([first, challenge, final]), hmac.digest(salted, b"Client Key", digest)
    signature = hmac.digest(hashlib.new(digest, key).digest(), said, digest)
    if asked[b"n"] != USER.encode() or base64.b64decode(proof) != bytes(
        a ^ b for a, b in zip(key, signature, strict=True)
    ):
        return None
    return b"v=" + base64.b64encode(hmac.digest(hmac.digest(salted, b"Server Key", digest), said, digest))


def frames(connection):
    stream = connection.makefile("rb")
    while len(size := stream.read(4)) == 4:
        yield stream.read(int.from_bytes(size))


class Gate:
    def __init__(self, mechanism, broker_port):
        self.mechanism, self.broker_port = mechanism, broker_port
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="ca.pem")
        self.tls.load_cert_chain("broker.pem", "broker.key")
        self.tls.verify_mode = ssl.CERT_REQUIRED if mechanism == "certificate" else ssl.CERT_NONE
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            threading.Thread(target=self.serve, args=self.listener.accept()[:1], daemon=True).start()

    def serve(self, connection):
        with (
            suppress(OSError, StopIteration),
            self.tls.wrap_socket(connection, server_side=True) as client,
            socket.create_connection(("127.0.0.1", self.broker_port)) as broker,
        ):
            login = plain() if self.mechanism == "PLAIN" else scram("sha" + self.mechanism[-3:])
            is_in, replies = self.mechanism == "certificate", frames(broker)
            next(login)
            for request in frames(client):
                api, version, _, name_length = struct.unpack_from(">hhih", request)
                body, reply = request[10 + name_length :], request[4:8]
                if api == HANDSHAKE:
                    error = 0 if body[2:].decode() == self.mechanism else UNSUPPORTED_MECHANISM
                    reply += struct.pack(">hih", error, 1, len(self.mechanism)) + self.mechanism.encode()
                elif api == AUTHENTICATE:
                    try:
                        answer = login.send(body[4:])
                    except StopIteration as done:
                        answer, is_in = done.value, done.value is not None
                    error, answer = (AUTHENTICATION_FAILED, b"") if answer is None else (0, answer)
                    reply += struct.pack(">hhi", error, -1, len(answer)) + answer + bytes(8 if version else 0)
                elif is_in or api == API_VERSIONS:
                    broker.sendall(len(request).to_bytes(4) + request)
                    reply = self.rewrite(api, version, next(replies))
                else:
                    return
                client.sendall(len(reply).to_bytes(4) + reply)

    def rewrite(self, api, version, reply):
        if api == API_VERSIONS and version < 3:
            more = struct.pack(">i6h", int.from_bytes(reply[6:10]) + 2, HANDSHAKE, 0, 1, AUTHENTICATE, 0, 1)
            return reply[:6] + more + reply[10:]
        if api in (METADATA, FIND_COORDINATOR):
            return reply.replace(*(b"127.0.0.1" + port.to_bytes(4) for port in (self.broker_port, self.port)))
        return reply


mechanism = sys.argv[1] if len(sys.argv) > 1 else None
cluster = Producer({"test.mock.num.brokers": 1 if mechanism else 3, "log_level": 3})
brokers = list(cluster.list_topics(timeout=30).brokers.values())
client = {"bootstrap.servers": ",".join(f"{broker.host}:{broker.port}" for broker in brokers), "log_level": 3}
if mechanism:
    make_certificates()
    client |= {"bootstrap.servers": f"127.0.0.1:{Gate(mechanism, brokers[0].port).port}", "ssl.ca.location": "ca.pem"}
    if mechanism == "certificate":
        client |= {
            "security.protocol": "ssl",
            "ssl.certificate.location": "client.pem",
            "ssl.key.location": "client.key",
        }
    else:
        client |= {"security.protocol": "sasl_ssl", "sasl.mechanism": mechanism}
        client |= {"sasl.username": USER, "sasl.password": PASSWORD}
print(json.dumps(client["bootstrap.servers"].split(",")), flush=True)

for command in map(json.loads, sys.stdin):
    if "send" in command:
        producer, failures = Producer(client | {"compression.type": command["codec"]}), []
        for number, message in enumerate(command["send"]):
            producer.produce("events", message, partition=number % 4, on_delivery=lambda e, _, f=failures: f.append(e))
        assert producer.flush(60) == 0 and not any(failures), failures
        print(len(failures), flush=True)
    else:
        consumer = Consumer(client | {"group.id": command["committed"]})
        offsets = consumer.committed([TopicPartition("events", partition) for partition in range(4)], timeout=30)
        print(sum(max(partition.offset, 0) for partition in offsets), flush=True)
        consumer.close()
