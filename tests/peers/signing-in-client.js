// The official SDK, given only a URL. It registers, asks for a browser, and streams `order.paid`.
// It reports each sign-in link, each set of tokens and each event.
//
//   signing-in-client.js URL

import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";
import { EventsClientExtension, EventsError } from "@modelcontextprotocol/client/ext/events";
import { listen, report } from "./support.js";

/** @type {(query: URLSearchParams) => void} */
let onRedirect;
/** @type {Promise<URLSearchParams>} */
const redirected = new Promise((resolve) => (onRedirect = resolve));
const origin = await listen(async (request) => {
  onRedirect(new URL(request.url).searchParams);
  return new Response("You are back at the app.");
});

/** @type {Record<string, any>} */
const saved = {};
/** @type {import("@modelcontextprotocol/client").OAuthClientProvider} */
const authProvider = {
  redirectUrl: `${origin}/callback`,
  clientMetadata: { client_name: "TypeScript SDK", redirect_uris: [`${origin}/callback`] },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => void (saved.client = client),
  tokens: () => saved.tokens,
  saveTokens(tokens) {
    report(saved.tokens ? { refreshed: true } : { signedIn: true });
    saved.tokens = tokens;
  },
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => void (saved.verifier = verifier),
  discoveryState: () => saved.discovery,
  saveDiscoveryState: (state) => void (saved.discovery = state),
  invalidateCredentials: (what) => void delete saved[what],
  redirectToAuthorization: (link) => report(saved.verifier && saved.isIn ? { refused: true } : { link }),
};

const events = new EventsClientExtension({});
const transport = () => new StreamableHTTPClientTransport(new URL(process.argv[2]), { authProvider });
const options = { versionNegotiation: { mode: /** @type {const} */ ("auto") } };
const info = { name: "signing-in-client", version: "1.0.0" };

const first = transport();
await new Client(info, options).connect(first).catch((error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
});
await first.finishAuth(await redirected);
saved.isIn = true;
await new Client(info, { ...options, extensions: [events] }).connect(transport());

const subscription = await events.subscribe({ name: "order.paid", arguments: {}, delivery: "push" });
report({ subscribed: true });
try {
  for await (const event of subscription) report({ event: event.eventId });
} catch (error) {
  if (!(error instanceof EventsError)) throw error;
  report({ refused: true });
}
