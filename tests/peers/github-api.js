// A mock of GitHub's REST API for the repository acme/api, at /api/v3 as on GitHub Enterprise.
// Each query and each 200 is checked against GitHub's published description.
//
// Usage: github-api.js TOKEN PAGE_SIZE [GIT_FOLDER]
// With a bare repository in GIT_FOLDER, it also serves git at /acme/api.git, to the token only.
// POST /deeds takes a list of `[name, details]`, does them all at once, and gives the webhooks that
// they cause and the requests and faults since the last such call.

import { createHash } from "node:crypto";
import { faults } from "./github/description.js";
import { developmentDeeds, logs, moveBranch, reads, write } from "./github/development.js";
import { GitRepository, listenForBytes } from "./github/git.js";
import { failRecordedRun, replay } from "./github/recorded.js";
import { World, deeds } from "./github/world.js";
import { report } from "./support.js";

/** @typedef {import("./github/world.js").Json} Json */

const [token, pageSize] = [process.argv[2], Number(process.argv[3])];
const repository = new GitRepository(process.argv[4]);
const SEARCH_LIMIT = 1000;

/** @type {Json[]} */
const requests = [];
/** @type {string[]} */
const found = [];
/** @type {Json} Unless empty, it takes the place of each reply whose path has `at` in it. */
let trouble = {};
/** The origin in its links, which behind a proxy is not the one that was asked. */
let ownName = "";
/** GitHub refuses the pages of some lists beyond so many items. */
let mostListed = Infinity;

/**
 * @param {Json[]} all
 * @param {string} field
 */
const newestFirst = (all, field) => all.toReversed().sort((a, b) => Date.parse(b[field]) - Date.parse(a[field]));

/**
 * With GitHub's defaults: only what is open, and comments oldest first.
 *
 * @param {Json[]} all
 * @param {URLSearchParams} query
 * @param {string} direction
 */
function select(all, query, direction) {
  const state = query.get("state") ?? "open";
  const wanted = all.filter((it) => state === "all" || (it.state ?? state) === state);
  const sorted = newestFirst(wanted, `${query.get("sort") ?? "created"}_at`);
  return (query.get("direction") ?? direction) === "desc" ? sorted : sorted.reverse();
}

/** @type {Record<string, (path: number[], query: URLSearchParams, words: string[]) => unknown>} */
const routes = {
  "": () => world.repository,
  "/activity": (_, query) =>
    query.has("ref") ? world.pushes.filter((it) => it.ref === query.get("ref")).reverse() : world.activity.toReversed(),
  "/actions/runs": (_, query) => {
    const [from, to] = query.get("created")?.split("..") ?? ["0", "9"];
    const runs = world.runs.filter((it) => it.head_sha === (query.get("head_sha") ?? it.head_sha));
    return newestFirst(runs, "created_at").filter((it) => it.created_at >= from && it.created_at <= to);
  },
  "/actions/runs/{run_id}": ([id]) => world.runs.find((it) => it.id === id),
  "/actions/runs/{run_id}/attempts/{attempt_number}": ([id, attempt]) =>
    [...world.attempts, ...world.runs].find((it) => it.id === id && it.run_attempt === attempt),
  "/actions/workflows/{workflow_id}": ([id]) => world.workflows.find((it) => it.id === id),
  "/issues": (_, query) => select(world.issues, query, "desc"),
  "/issues/events": () => world.history.toReversed(),
  "/issues/comments": (_, query) => select(world.comments, query, "asc"),
  "/issues/{issue_number}": ([number]) => world.issues.find((it) => it.number === number),
  "/pulls": (_, query) =>
    select(world.pulls, query, "desc")
      .filter((it) => it.head.label === (query.get("head") ?? it.head.label))
      .map((it) => ({ ...it, merged: undefined })),
  "/pulls/comments": (_, query) => select(world.lineComments, query, "asc"),
  "/pulls/{pull_number}": ([number]) => world.pulls.find((it) => it.number === number),
  "/pulls/{pull_number}/reviews": ([number]) =>
    world.reviews.filter((it) => it.pull_request_url.endsWith(`/${number}`)),
  "/pulls/{pull_number}/reviews/{review_id}": ([, id]) => world.reviews.find((it) => it.id === id),
  "/releases": () => newestFirst(world.releases, "created_at"),
};

/**
 * @param {Json[]} all
 * @param {URL} url
 * @param {Headers} headers
 */
function page(all, url, headers) {
  const query = url.searchParams;
  const size = Math.min(Number(query.get("per_page") ?? 30), pageSize);
  // The activity has cursors in place of page numbers.
  const key = url.pathname.endsWith("/activity") ? "after" : "page";
  const number = Number(query.get(key) ?? 1);
  const reachable = query.has("created") ? all.slice(0, SEARCH_LIMIT) : all;
  if (number * size < reachable.length) {
    const next = new URL(url);
    next.searchParams.set(key, String(number + 1));
    headers.set("link", `<${next.href.replace(origin, ownName || origin)}>; rel="next"`);
  }
  const items = reachable.slice((number - 1) * size, number * size);
  return url.pathname.endsWith("/runs") ? { total_count: all.length, workflow_runs: items } : items;
}

/**
 * @param {Request} request
 * @param {URL} url
 */
async function answer(request, url) {
  const headers = new Headers({ date: new Date(world.now).toUTCString(), "content-type": "application/json" });
  /** @type {(status: number, message: string) => Response} */
  const refuse = (status, message) => Response.json({ message }, { status, headers });
  if (url.pathname.startsWith("/acme/api.git/")) return serveGit(request, url);
  if (url.pathname.startsWith("/logs/")) return new Response(logs.get(Number(url.pathname.slice(6))));
  if (request.headers.get("authorization") !== `Bearer ${token}`) return refuse(401, "Bad credentials");
  if (!request.headers.has("user-agent")) return refuse(403, "Request forbidden by administrative rules");

  if (trouble.at !== undefined && url.pathname.includes(trouble.at)) {
    const { status, message, retryAfter, resetIn } = trouble;
    if (retryAfter) headers.set("retry-after", String(retryAfter));
    if (resetIn) headers.set("x-ratelimit-remaining", "0");
    if (resetIn) headers.set("x-ratelimit-reset", String(world.now / 1000 + resetIn));
    if (status) return refuse(status, message);
  }

  const [, name, below] = url.pathname.match(/^\/api\/v3\/repos\/([^/]+\/[^/]+)(.*)$/) ?? [];
  if (name === "acme/old-name") return Response.redirect(world.url + below + url.search, 301);
  // The branches of pull requests are in forks.
  const exists = name?.toLowerCase() === "acme/api" || below === "/activity";
  if (below?.startsWith("/pulls") && world.repository.has_pull_requests === false) return refuse(404, "Not Found");
  if (Number(url.searchParams.get("page")) * pageSize > mostListed) {
    return refuse(422, `Only the first ${mostListed} results are available.`);
  }
  if (exists && request.method === "POST") {
    const [status, body] = write(world, below, /** @type {Json} */ (await request.json()), repository.branches());
    return Response.json(body, { status, headers });
  }
  const [, job] = below?.match(/^\/actions\/jobs\/(\d+)\/logs$/) ?? [];
  if (job) return Response.redirect(`${url.origin}/logs/${job}`, 302);
  for (const [route, read] of exists ? Object.entries({ ...routes, ...reads(world) }) : []) {
    const pattern = route.replace(/\{(ref|basehead)\}/, "([^/]+)").replaceAll(/\{\w+\}/g, "(\\d+)");
    const words = below.match(`^${pattern}$`)?.slice(1);
    const content = words && read(words.map(Number), url.searchParams, words);
    if (!content) continue;
    const shown = Array.isArray(content) ? page(trouble.empty ? [] : content, url, headers) : content;
    const body = JSON.stringify(shown).replaceAll(origin, ownName || origin);
    headers.set("etag", `W/"${createHash("sha256").update(body).digest("hex")}"`);
    if (request.headers.get("if-none-match") === headers.get("etag")) {
      return new Response(null, { status: 304, headers });
    }
    found.push(...faults(`/repos/{owner}/{repo}${route}`, url.searchParams, JSON.parse(body)));
    return new Response(body, { headers });
  }
  return refuse(404, "Not Found");
}

/**
 * @param {Request} request
 * @param {URL} url
 */
async function serveGit(request, url) {
  if (request.headers.get("authorization") !== `Basic ${btoa(`x-access-token:${token}`)}`) {
    return new Response(null, { status: 401, headers: { "www-authenticate": 'Basic realm="GitHub"' } });
  }
  const before = repository.branches();
  const response = await repository.serve(request, url.pathname.slice("/acme/api.git".length));
  for (const [ref, after] of repository.branches()) {
    if (before.get(ref) !== after) moveBranch(world, { ref, before: before.get(ref), after });
  }
  return response;
}

/** @type {typeof deeds} */
const everyDeed = {
  ...deeds,
  ...developmentDeeds,
  failRecordedRun,
  replay,
  trouble(_, details) {
    trouble = details;
  },
  limitLists(_, { most }) {
    mostListed = most;
  },
  configure(world, settings) {
    Object.assign(world.repository, settings);
  },
  hideBehindProxy(_, { name }) {
    ownName = name;
  },
};

const origin = await listenForBytes(async (request) => {
  const url = new URL(request.url);
  if (url.pathname !== "/deeds") {
    const response = await answer(request, url);
    requests.push({ path: url.pathname + url.search, status: response.status });
    return response;
  }
  for (const [name, details] of /** @type {[string, Json][]} */ (await request.json())) {
    world.now += 20_000;
    everyDeed[name](world, details);
  }
  return Response.json({ webhooks: world.webhooks.splice(0), requests: requests.splice(0), faults: found.splice(0) });
});
const world = new World(origin);
report({ url: origin });
