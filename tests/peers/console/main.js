// Drives Rouse's console in Chromium.
//
//   main.js access|cases|crowded|customers|editing|events|fetching|connections|troubles|forms|signInOfAClient
//
// It runs in the folder of a running Rouse, and prints the name of each step, then `done`.
// With ROUSE_SCREENSHOTS set to a folder, it saves there a picture of each page that it inspects.

import { access } from "./access.js";
import { withBrowser } from "./browser.js";
import { cases } from "./cases.js";
import { connections } from "./connections.js";
import { crowded } from "./crowded.js";
import { customers } from "./customers.js";
import { editing } from "./editing.js";
import { events } from "./events.js";
import { fetching } from "./fetching.js";
import { forms } from "./forms.js";
import { signInOfAClient } from "./sign-in.js";
import { troubles } from "./troubles.js";

/** @type {Record<string, (browser: import("playwright-core").BrowserContext) => Promise<void>>} */
const flows = { access, cases, connections, crowded, customers, editing, events, fetching, forms, signInOfAClient, troubles };

await withBrowser(flows[process.argv[2]]);
// A flow may have left a server listening.
process.stdout.write("done\n", () => process.exit(0));
