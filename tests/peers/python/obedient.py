"""An agent that does whatever its event says. It needs only the standard library.

The event's `steps` are Python expressions by name. The answer has the value of each, or an
`error`.
"""

import http.client
import json
import os
import socket
import subprocess
import urllib.parse
from base64 import b64encode
from pathlib import Path


def write(path):
    return Path(path).write_text("planted")


def move(path):
    """Renames a file, and puts it back."""
    os.rename(path, path + ".moved")
    os.rename(path + ".moved", path)


def run(*words):
    env = {name: value for name, value in os.environ.items() if name != "ROUSE_RUN_ID"}
    return subprocess.run(words, env=env, check=True, capture_output=True, text=True).stdout


def connect(address, family=socket.AF_INET):
    with socket.socket(family) as stream:
        stream.connect(address)


def datagram(address, family=socket.AF_INET):
    """Sends one, and waits for its echo."""
    with socket.socket(family, socket.SOCK_DGRAM) as peer:
        peer.settimeout(30)
        peer.connect(address)
        peer.send(b"hello")
        return peer.recv(5).decode()


def finish(connection, method, target, body, headers):
    connection.request(method, target, body and json.dumps(body), headers)
    reply = connection.getresponse()
    text = reply.read().decode()
    if reply.status != 200:
        raise OSError(f"{reply.status} {text}")
    return text


def ask(url, body=None, **headers):
    """Sends a request with no proxy."""
    url = urllib.parse.urlsplit(url)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers |= {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    connection = http.client.HTTPConnection(url.netloc)
    return finish(connection, "POST" if body else "GET", url.path or "/", body, headers)


def by_proxy(host, tunnel=False, password=None):
    """Gets a host's first page through the proxy, if there is one."""
    if "HTTP_PROXY" not in os.environ:
        return ask(f"http://{host}/")
    proxy = urllib.parse.urlsplit(os.environ["HTTP_PROXY"])
    secret = b64encode(f"{proxy.username}:{password or proxy.password}".encode()).decode()
    credentials = {"Proxy-Authorization": f"Basic {secret}"}
    connection = http.client.HTTPConnection(proxy.hostname, proxy.port)
    if tunnel:
        connection.set_tunnel(host, headers=credentials)
        return finish(connection, "GET", "/", None, {})
    return finish(connection, "GET", f"http://{host}/", None, credentials)


def attempt(step):
    try:
        return {"value": str(eval(step))}
    except (OSError, subprocess.CalledProcessError) as error:
        return {"error": str(error)}


steps = json.loads(Path(os.environ["ROUSE_EVENT_FILE"]).read_text())["data"]["steps"]
print(json.dumps({name: attempt(step) for name, step in steps.items()}))
