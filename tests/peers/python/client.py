"""The official SDK, given only a URL. It registers, asks for a browser, and keeps refreshing a
webhook subscription to `order.paid`. It reports each sign-in link, set of tokens and event.

    client.py URL
"""

import asyncio
import base64
import json
import queue
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2
from mcp.client import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import (
    AuthorizationCodeResult,
    OAuthClientInformationFull,
    OAuthClientMetadata,
    OAuthToken,
)
from mcp_types import Request, Result
from pydantic import AnyUrl

redirects: queue.Queue[dict[str, str]] = queue.Queue()


def report(**fact: object) -> None:
    sys.stdout.write(json.dumps(fact) + "\n")
    sys.stdout.flush()


class Callbacks(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        redirects.put(dict(parse_qsl(urlsplit(self.path).query)))
        self.answer("You are back at the app.")

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "eventId" in message:
            report(event=message["eventId"])
        self.answer(json.dumps({"challenge": message.get("challenge")}))

    def answer(self, text: str) -> None:
        self.send_response(200)
        self.send_header("content-type", "text/plain")
        self.end_headers()
        self.wfile.write(text.encode())


class Storage:
    tokens: OAuthToken | None = None
    client: OAuthClientInformationFull | None = None

    async def get_tokens(self) -> OAuthToken | None:
        return self.tokens

    async def set_tokens(self, tokens: OAuthToken) -> None:
        report(**{"refreshed" if self.tokens else "signedIn": True})
        self.tokens = tokens

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        return self.client

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        self.client = client_info


async def main(url: str) -> None:
    listener = ThreadingHTTPServer(("127.0.0.1", 0), Callbacks)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    callback = f"http://127.0.0.1:{listener.server_port}/callback"
    storage = Storage()

    async def open_browser(link: str) -> None:
        if storage.tokens:
            report(refused=True)
            await asyncio.Event().wait()
        report(link=link)

    async def take_code() -> AuthorizationCodeResult:
        return AuthorizationCodeResult(**await asyncio.to_thread(redirects.get))

    metadata = OAuthClientMetadata(client_name="Python SDK", redirect_uris=[AnyUrl(callback)])
    auth = OAuthClientProvider(url, metadata, storage, open_browser, take_code)
    secret = "whsec_" + base64.b64encode(b"a secret of thirty-two bytes ...").decode()
    delivery = {"mode": "webhook", "url": callback, "secret": secret}
    subscribe = Request[dict[str, Any], str](
        method="events/subscribe", params={"name": "order.paid", "delivery": delivery}
    )
    async with (
        httpx2.AsyncClient(auth=auth, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        while True:
            await client.session.send_request(subscribe, Result)
            report(subscribed=True)
            await asyncio.sleep(0.2)


asyncio.run(main(sys.argv[1]))
