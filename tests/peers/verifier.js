// A webhook receiver that trusts only the `standardwebhooks` package. For each request it
// reports which of the given secrets verify, by their places on the command line.
//
//   verifier.js SECRET...

import { Webhook, WebhookVerificationError } from "standardwebhooks";
import { listen, report } from "./support.js";

const verifiers = process.argv.slice(2).map((secret) => new Webhook(secret));

/**
 * @param {Webhook} verifier
 * @param {string} body
 * @param {Headers} headers
 */
function verifies(verifier, body, headers) {
  try {
    verifier.verify(body, Object.fromEntries(headers));
    return true;
  } catch (error) {
    if (error instanceof WebhookVerificationError) return false;
    throw error;
  }
}

const origin = await listen(async (request) => {
  const text = await request.text();
  const verified = verifiers.flatMap((verifier, place) => (verifies(verifier, text, request.headers) ? [place] : []));
  const body = JSON.parse(text);
  report({ verified, body });
  if (verified.length === 0) return new Response(null, { status: 401 });
  return Response.json(body.type === "verification" ? { challenge: body.challenge } : {});
});
report({ origin });
