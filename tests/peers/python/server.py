"""An Events server on `mcp-webhook-events`, which speaks the draft and has webhooks only.

`POST /emit` with `{eventId, data}` emits an `order.paid`.
"""

import asyncio
import json
import socket

import uvicorn
from mcp.server import MCPServer
from mcp_webhook_events import EventDefinition, McpEvents, SafeHttp
from starlette.requests import Request
from starlette.responses import Response

SHOP = {"type": "object", "properties": {"shop": {"type": "string"}}}

mcp = MCPServer("python-server")
paid = EventDefinition("order.paid", "An order was paid.", SHOP, SHOP)
events = McpEvents(mcp, "events.db", [paid], http=SafeHttp(allow_insecure_for_tests=True))
events.install()


async def emit(request: Request) -> Response:
    order = await request.json()
    events.publish("order.paid", order["data"], event_id=order["eventId"])
    await asyncio.to_thread(events.deliver_pending)
    return Response(status_code=204)


app = mcp.streamable_http_app(stateless_http=True, json_response=True)
app.add_route("/emit", emit, methods=["POST"])
listener = socket.create_server(("127.0.0.1", 0))
print(json.dumps({"origin": f"http://127.0.0.1:{listener.getsockname()[1]}"}), flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
