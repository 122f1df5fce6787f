"""Checks each request's signature with botocore. As S3, it also keeps one bucket's objects."""

import hashlib
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

SERVICE, KEY_ID, SECRET = sys.argv[1:]
objects: dict[str, bytes] = {}
parts: dict[int, bytes] = {}


class Aws(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def is_signed(self, body: bytes) -> bool:
        form = r"AWS4-HMAC-SHA256 Credential=(.+), ?SignedHeaders=(.+), ?Signature=(.+)"
        found = re.fullmatch(form, self.headers.get("Authorization", ""))
        if not found:
            return False
        names = found[2].split(";")
        required = [
            name.lower() for name in self.headers if name.lower().startswith("x-amz-")
        ]
        claimed = self.headers.get("X-Amz-Content-Sha256")
        allowed = [hashlib.sha256(body).hexdigest(), "UNSIGNED-PAYLOAD"]
        if not {"host", *required} <= set(names) or (
            SERVICE == "s3" and claimed not in allowed
        ):
            return False
        url = f"http://{self.headers['Host']}{self.requestline.split()[1]}"
        headers = {name: self.headers[name] for name in names}
        request: Any = AWSRequest(self.command, url, headers, body)
        request.context["timestamp"] = self.headers["X-Amz-Date"]
        kind = S3SigV4Auth if SERVICE == "s3" else SigV4Auth
        signer: Any = kind(Credentials(KEY_ID, SECRET), SERVICE, "eu-west-1")
        text = signer.string_to_sign(request, signer.canonical_request(request))
        return (found[1], found[3]) == (
            signer.scope(request),
            signer.signature(text, request),
        )

    def as_s3(self, body: bytes) -> bytes:
        path, _, query = self.path.partition("?")
        key = unquote(path.removeprefix("/bucket").removeprefix("/"))
        parameters = dict(parse_qsl(query, keep_blank_values=True))
        if "list-type" in parameters:
            keys = sorted(
                key for key in objects if key.startswith(parameters["prefix"])
            )
            listed = "".join(
                f"<Contents><Key>{quote(key)}</Key></Contents>" for key in keys
            )
            listed += "<EncodingType>url</EncodingType>"
            return f"<ListBucketResult>{listed}</ListBucketResult>".encode()
        if "uploads" in parameters:
            parts.clear()
            return b"<Result><UploadId>an/id+with=signs</UploadId></Result>"
        if "partNumber" in parameters:
            parts[int(parameters["partNumber"])] = body
        elif "uploadId" in parameters:
            objects[key] = b"".join(part for _, part in sorted(parts.items()))
            return b"<CompleteMultipartUploadResult/>"
        elif self.command == "PUT":
            objects[key] = body
        else:
            return objects[key]
        return b""

    def answer(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, reply = 403, b"<Error><Code>SignatureDoesNotMatch</Code></Error>"
        if self.is_signed(body):
            status, reply = 200, self.as_s3(body) if SERVICE == "s3" else b"{}"
        self.send_response(status)
        self.send_header("ETag", f'"{hashlib.md5(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_PUT = do_POST = answer


server = ThreadingHTTPServer(("127.0.0.1", 0), Aws)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
