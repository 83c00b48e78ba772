"""Usage: registry.py [CERTIFICATE KEY USER:PASSWORD]. A schema registry on a loopback port.

It has the part of Confluent's API that serializers and readers use, and prints its port.
"""

import json
import ssl
import sys
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock
from typing import Any
from urllib.parse import unquote, urlsplit
from uuid import UUID

Answer = tuple[int, Any]

lock = Lock()
schemas: list[dict[str, Any]] = []
subjects: dict[str, list[int]] = {}


def refusal(code: int, message: str) -> Answer:
    return int(str(code)[:3]), {"error_code": code, "message": message}


def version_of(subject: str, number: int) -> Answer:
    version = subjects[subject].index(number) + 1
    place = {"subject": subject, "version": version, "id": number, "guid": str(UUID(int=number))}
    return 200, schemas[number - 1] | place


def get(path: list[str]) -> Answer:
    match path:
        case ["schemas", "ids" | "guids" as kind, name]:
            number = int(name) if kind == "ids" else UUID(name).int
            if 0 < number <= len(schemas):
                return 200, schemas[number - 1]
            return refusal(40403, "Schema not found")
        case ["subjects", subject, "versions", version] if subject in subjects:
            index = -1 if version == "latest" else int(version) - 1
            return version_of(subject, subjects[subject][index])
        case ["associations", *_]:
            return 200, []
    return refusal(404, "Not found")


def post(path: list[str], body: dict[str, Any]) -> Answer:
    schema = {name: body[name] for name in ("schema", "schemaType", "references") if body.get(name)}
    if schema.get("schemaType") == "AVRO":
        del schema["schemaType"]
    match path:
        case ["subjects", subject, "versions"]:
            if schema not in schemas:
                schemas.append(schema)
            number, versions = schemas.index(schema) + 1, subjects.setdefault(subject, [])
            if number not in versions:
                versions.append(number)
            return version_of(subject, number)
        case ["subjects", subject] if subject in subjects and schema in schemas:
            return version_of(subject, schemas.index(schema) + 1)
    return refusal(40401, "Subject not found")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        path = [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        logins = [f"Basic {b64encode(login.encode()).decode()}" for login in sys.argv[3:]]
        with lock:
            if logins and self.headers.get("Authorization") not in logins:
                status, answer = refusal(401, "Unauthorized")
            else:
                status, answer = post(path, json.loads(body)) if body else get(path)
        encoded = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    def do_POST(self) -> None:
        self.do_GET()


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if len(sys.argv) > 1:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(sys.argv[1], sys.argv[2])
        server.socket = context.wrap_socket(server.socket, server_side=True)
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
