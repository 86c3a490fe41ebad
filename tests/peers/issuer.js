// An OAuth issuer built on `oidc-provider`. Each client's secret is SECRET, and each but `stray`
// has its own name as the claim `org_id`.
//
//   issuer.js SECRET LIFETIME
//
// A token request may have the headers x-format (opaque), x-lifetime (seconds) and x-audience (none).
// POST /rotate?keep=N signs with a new key, and goes on publishing N old ones.
// POST /break answers 500 to all else, until the next POST /break.

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";
import { report } from "./support.js";

const [secret, lifetime] = process.argv.slice(2);
const scopes = ["events:read", "events:write", "users:read", "other"];

const server = createServer();
await once(server.listen(0, "127.0.0.1"), "listening");
const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
const origin = `http://127.0.0.1:${port}`;

function newKey() {
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  return { ...privateKey.export({ format: "jwk" }), kid: randomUUID() };
}

/** @param {ReturnType<typeof newKey>[]} keys The first one signs. */
function provider(keys) {
  return new Provider(origin, {
    jwks: { keys },
    scopes,
    clients: ["acme", "globex", "stray", "rouse"].map((name) => ({
      client_id: name,
      client_secret: secret,
      grant_types: ["client_credentials"],
      response_types: [],
      redirect_uris: [],
    })),
    features: {
      devInteractions: { enabled: false },
      clientCredentials: { enabled: true },
      revocation: { enabled: true, allowedPolicy: () => true },
      introspection: { enabled: true, allowedPolicy: (_context, client) => client.clientId === "rouse" },
      resourceIndicators: {
        getResourceServerInfo: (context, audience) => ({
          audience,
          scope: scopes.join(" "),
          accessTokenFormat: context.get("x-format") === "opaque" ? "opaque" : "jwt",
          jwt: { sign: { alg: "RS256", kid: keys[0].kid } },
        }),
      },
    },
    ttl: { ClientCredentials: (context) => Number(context.get("x-lifetime") || lifetime) },
    extraTokenClaims: (_context, { clientId }) => (clientId === "stray" ? {} : { org_id: clientId }),
    formats: {
      customizers: {
        jwt(context, _token, jwt) {
          // The provider insists on an `aud`, but not on one that survives as JSON.
          if (context.get("x-audience") === "none") jwt.payload.aud = { toJSON: () => undefined };
        },
      },
    },
  }).callback();
}

let keys = [newKey()];
let serve = provider(keys);
let broken = false;

server.on("request", (request, response) => {
  const url = new URL(request.url ?? "/", origin);
  if (url.pathname === "/rotate") {
    keys = [newKey(), ...keys.slice(0, Number(url.searchParams.get("keep")))];
    serve = provider(keys);
  } else if (url.pathname === "/break") {
    broken = !broken;
  } else if (broken) {
    response.statusCode = 500;
  } else {
    report({ asked: url.pathname });
    return void serve(request, response);
  }
  response.end();
});
report({ origin });
