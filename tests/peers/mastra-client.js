// A subscriber built on Mastra. It ends after two events.
//
//   mastra-client.js URL TOKEN MODE

import { MCPClient } from "@mastra/mcp";
import { listen, report } from "./support.js";

const [url, token, mode] = process.argv.slice(2);

const callback = await listen((request) => client.events.handleWebhook(request));
/** @type {MCPClient} */
const client = new MCPClient({
  servers: { rouse: { url: new URL(url), requestInit: { headers: { authorization: `Bearer ${token}` } } } },
  webhook: { url: callback },
});

const delivery = /** @type {"poll" | "push" | "webhook"} */ (mode);
const subscription = await client.events.subscribe("rouse", "order.paid", { shop: "acme" }, { delivery });
subscription.onError((error) => report({ fault: error.message }));
report({ subscribed: subscription.mode });

let wanted = 2;
for await (const event of subscription) {
  report({ event });
  if (--wanted === 0) break;
}
await client.disconnect();
// The callback listener would keep the process alive.
process.stdout.write("", () => process.exit(0));
