// The official SDK, given only a URL and a client's credentials. It finds the issuer and the scope
// by itself, and streams until it is stopped.
//
//   oauth-client.js URL EVENT CLIENT SECRET

import { Client, ClientCredentialsProvider, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { EventsClientExtension } from "@modelcontextprotocol/client/ext/events";
import { report } from "./support.js";

const [url, name, clientId, clientSecret] = process.argv.slice(2);

const events = new EventsClientExtension({});
const client = new Client(
  { name: "oauth-client", version: "1.0.0" },
  { versionNegotiation: { mode: "auto" }, extensions: [events] },
);
const authProvider = new ClientCredentialsProvider({ clientId, clientSecret });
await client.connect(new StreamableHTTPClientTransport(new URL(url), { authProvider }));

const subscription = await events.subscribe({ name, arguments: {}, delivery: "push" });
report({ subscribed: subscription.deliveryMode });
for await (const event of subscription) report({ event });
