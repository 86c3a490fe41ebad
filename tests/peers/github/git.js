// The mock's repository as git sees it: a real one, served by git's own `http-backend`.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";

/**
 * Serves `fetch` on loopback, and gives its origin. The SDK's adapter would read git's packs as text.
 *
 * @param {(request: Request) => Promise<Response>} fetch
 */
export async function listenForBytes(fetch) {
  const server = createServer(async (incoming, outgoing) => {
    const body = await buffer(incoming).catch(() => undefined);
    if (!body) return;
    const { method, url } = incoming;
    const headers = /** @type {Record<string, string>} */ (incoming.headers);
    const response = await fetch(
      new Request(`http://${headers.host}${url}`, { method, headers, body: method === "POST" ? body : null }),
    );
    outgoing.writeHead(response.status, Object.fromEntries(response.headers));
    outgoing.end(Buffer.from(await response.arrayBuffer()));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
}

export class GitRepository {
  /** @param {string} folder a bare repository */
  constructor(folder) {
    this.folder = folder;
  }

  /** @param {string[]} args */
  git(...args) {
    return execFileSync("git", ["--git-dir", this.folder, ...args], { encoding: "utf8" }).trim();
  }

  /** The commit of each branch, by its full name. */
  branches() {
    const lines = this.git("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads").split("\n");
    return new Map(lines.filter(Boolean).map((line) => /** @type {[string, string]} */ (line.split(" "))));
  }

  /**
   * @param {Request} request
   * @param {string} path below the repository
   */
  async serve(request, path) {
    const env = {
      PATH: process.env.PATH,
      GIT_PROJECT_ROOT: this.folder,
      GIT_HTTP_EXPORT_ALL: "1",
      REMOTE_USER: "token",
      PATH_INFO: path,
      REQUEST_METHOD: request.method,
      QUERY_STRING: new URL(request.url).search.slice(1),
      CONTENT_TYPE: request.headers.get("content-type") ?? "",
      HTTP_CONTENT_ENCODING: request.headers.get("content-encoding") ?? "",
      GIT_PROTOCOL: request.headers.get("git-protocol") ?? "",
    };
    const input = Buffer.from(await request.arrayBuffer());
    const output = execFileSync("git", ["http-backend"], { env, input, maxBuffer: 1 << 28 });
    const end = output.indexOf("\r\n\r\n");
    const lines = output.subarray(0, end).toString().split("\r\n");
    const headers = new Headers(lines.map((line) => /** @type {[string, string]} */ (line.split(": "))));
    return new Response(output.subarray(end + 4), { status: parseInt(headers.get("status") ?? "200"), headers });
  }
}
