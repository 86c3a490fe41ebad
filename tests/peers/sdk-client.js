// A subscriber built on the official SDK. It ends after COUNT events, or when it is refused.
//
//   sdk-client.js URL EVENT --token T --mode M [--args JSON] [--cursor C] [--count N]

import { parseArgs } from "node:util";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { EventsClientExtension, EventsError } from "@modelcontextprotocol/client/ext/events";
import { listen, report } from "./support.js";

const {
  positionals: [url, name],
  values: options,
} = parseArgs({
  allowPositionals: true,
  options: {
    token: { type: "string" },
    mode: { type: "string" },
    args: { type: "string", default: "{}" },
    cursor: { type: "string" },
    count: { type: "string", default: "1" },
  },
});

const callback = await listen((request) => events.createWebhookHandler()(request));
/** @type {EventsClientExtension} */
const events = new EventsClientExtension({ webhook: { url: callback }, pollIntervalFloorMs: 50 });
const client = new Client(
  { name: "sdk-client", version: "1.0.0" },
  { versionNegotiation: { mode: "auto" }, extensions: [events] },
);
client.onerror = (error) => report({ fault: error.message });

await client.connect(
  new StreamableHTTPClientTransport(new URL(url), {
    requestInit: { headers: { authorization: `Bearer ${options.token}` } },
  }),
);

try {
  const subscription = await events.subscribe({
    name,
    arguments: JSON.parse(options.args),
    delivery: /** @type {"poll" | "push" | "webhook" | undefined} */ (options.mode),
    cursor: options.cursor,
    onGap: (cursor) => report({ gap: cursor }),
  });
  report({ subscribed: subscription.deliveryMode, cursor: subscription.cursor });

  let wanted = Number(options.count);
  for await (const event of subscription) {
    report({ event });
    if (--wanted === 0) break;
  }
  await subscription.cancel();
} catch (error) {
  if (!(error instanceof EventsError)) throw error;
  report({ refused: error.kind });
}
await client.close();
// The callback listener would keep the process alive.
process.stdout.write("", () => process.exit(0));
