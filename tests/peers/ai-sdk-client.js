// A subscriber built on the AI SDK, which has webhooks only. It ends after two events.
//
//   ai-sdk-client.js URL TOKEN

import { createMCPClient, experimental_createMCPEventWebhook as createWebhook } from "@ai-sdk/mcp";
import { listen, report } from "./support.js";

const [url, token] = process.argv.slice(2);

/** @type {Map<string, import("@ai-sdk/mcp").Experimental_MCPEventSubscription>} */
const subscriptions = new Map();
/** @type {import("@ai-sdk/mcp").Experimental_MCPEventStore} */
const store = {
  get: async (key) => subscriptions.get(key),
  getById: async (id) => [...subscriptions.values()].find((subscription) => subscription.id === id),
  set: async (subscription) => void subscriptions.set(subscription.key, subscription),
  update: async (key, patch) => void Object.assign(subscriptions.get(key) ?? {}, patch),
  delete: async (key) => void subscriptions.delete(key),
};

const client = await createMCPClient({
  transport: { type: "http", url, headers: { authorization: `Bearer ${token}` } },
  experimental_events: { store },
});

let wanted = 2;
const callback = await listen(
  createWebhook({
    store,
    async onEvent({ event }) {
      report({ event });
      if (--wanted === 0) setImmediate(finish);
    },
  }),
);
const { id } = await client.experimental_events.subscribe({
  name: "order.paid",
  arguments: { shop: "acme" },
  delivery: { mode: "webhook", url: callback, allowInsecureLocalhost: true },
});
await client.experimental_events.refresh({ id });
report({ subscribed: "webhook" });

async function finish() {
  await client.experimental_events.unsubscribe({ id });
  await client.close();
  // The callback listener would keep the process alive.
  process.stdout.write("", () => process.exit(0));
}
