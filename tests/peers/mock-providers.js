// The models' makers under their own names, for a CLI with a subscription. It is an HTTPS proxy that answers every
// tunnel itself: it renews a sign-in from its newest refresh token, and passes all other requests to the mock model.
//
// Usage: mock-providers.js MODEL_URL KEY_FILE CERTIFICATE_FILE. It reports its URL, and then each request.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, request as forward } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { text } from "node:stream/consumers";
import { createZstdDecompress } from "node:zlib";
import { report } from "./support.js";

const [model, key, cert] = process.argv.slice(2);

// Codex reads the expiry from the token.
const claims = Buffer.from(JSON.stringify({ exp: 4102444800 })).toString("base64url");
const renewed = {
  access_token: `e30.${claims}.new-access`,
  refresh_token: "new-refresh",
  expires_in: 36000,
  // Claude Code saves only a token that may ask a model.
  scope: "user:inference user:profile",
};
let isSpent = false;

const sites = createTlsServer({ key: readFileSync(key), cert: readFileSync(cert) }, async (request, response) => {
  const { url = "", method, headers } = request;
  report({ host: headers.host, url, authorization: headers.authorization });
  if (url.endsWith("/oauth/token")) {
    const isGood = (await text(request)).includes(isSpent ? "new-refresh" : "old-refresh");
    isSpent = true;
    report({ renewal: isGood ? "granted" : "refused" });
    response.writeHead(isGood ? 200 : 400, { "content-type": "application/json" });
    response.end(JSON.stringify(isGood ? renewed : { error: "invalid_grant" }));
    return;
  }
  if (url.endsWith("/accounts/check")) {
    const routing = { workspace_backend_origin: "https://chatgpt.com", account_routing_override: "NO_CONSTRAINT" };
    response.writeHead(200, { "content-type": "application/json" });
    response.end(JSON.stringify({ accounts: [{ id: "an-account", ...routing }] }));
    return;
  }
  // Codex compresses its requests on a subscription, and the mock model reads only text.
  const isPacked = headers["content-encoding"] === "zstd";
  if (isPacked) {
    delete headers["content-encoding"];
    delete headers["content-length"];
  }
  const passed = forward(model + url, { method, headers }, (reply) => {
    reply.pipe(response.writeHead(reply.statusCode ?? 502, reply.headers));
  });
  (isPacked ? request.pipe(createZstdDecompress()) : request).pipe(passed.on("error", () => response.destroy()));
});

const proxy = createServer().on("connect", (_, socket) => {
  socket.on("error", () => {}).write("HTTP/1.1 200 OK\r\n\r\n");
  sites.emit("connection", socket);
});
await once(proxy.listen(0, "127.0.0.1"), "listening");
report({ url: `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (proxy.address()).port}` });
