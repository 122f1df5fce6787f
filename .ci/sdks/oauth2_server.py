"""Authlib's authorization server, with one client, and an API that takes its tokens."""

import sys
from typing import Any

from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2.rfc6749 import grants
from flask import Flask, request
from werkzeug.serving import make_server

app = Flask(__name__)
scopes: dict[str, str] = {}


class Client:
    def get_client_id(self) -> str:
        return "shop"

    def check_client_secret(self, secret: str) -> bool:
        return secret == sys.argv[1]

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        return endpoint == "token"

    def check_grant_type(self, grant_type: str) -> bool:
        return grant_type == "client_credentials"

    def get_allowed_scope(self, scope: str) -> str:
        return scope


def find_client(client_id: str) -> Client | None:
    return Client() if client_id == "shop" else None


def save_token(token: dict[str, str], _request: object) -> None:
    scopes[f"Bearer {token['access_token']}"] = token["scope"]


grant: Any = grants.ClientCredentialsGrant
grant.TOKEN_ENDPOINT_AUTH_METHODS = ["client_secret_basic", "client_secret_post"]
authlib: Any = AuthorizationServer(app, find_client, save_token)
authlib.register_grant(grant)


@app.post("/token")
def issue() -> Any:
    return authlib.create_token_response()


@app.get("/scope")
def scope() -> tuple[str, int]:
    granted = scopes.get(request.headers.get("Authorization", ""))
    return (granted, 200) if granted else ("", 401)


server = make_server("127.0.0.1", 0, app, threaded=True)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
