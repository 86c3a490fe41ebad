// The parts of the mock that lead from a push to a merge: branches, checks and what a token writes.

import { example } from "./description.js";
import { deeds, user } from "./world.js";

/** @typedef {import("./world.js").Json} Json */
/** @typedef {import("./world.js").World} World */

/** The token is a person's, as that of `gh auth token` is. */
const TOKEN_USER = "ada";
const NO_COMMIT = "0".repeat(40);

const templates = {
  job: { ...example("job-paginated").jobs[0], created_at: "2020-01-20T17:42:40Z" },
  status: example("combined-commit-status"),
  checkRun: example("check-run-paginated").check_runs[0],
  comparison: example("commit-comparison"),
  commit: { ...example("commit"), files: [] },
};

/** @type {Json[]} */ const jobs = [];
/** @type {Json[]} */ const statuses = [];
/** @type {Json[]} */ const checkRuns = [];
/** @type {Map<number, string>} */ export const logs = new Map();

/** @param {string} sha */
const commit = (sha) => ({ ...templates.commit, sha, commit: { ...templates.commit.commit, message: `Commit ${sha}` } });

/**
 * Records that a branch has moved. Without `before` it is new, and without `after` it is deleted.
 *
 * @param {World} world
 * @param {Json} details
 */
export function moveBranch(world, { ref, before = NO_COMMIT, after = NO_COMMIT, forced = false, by = TOKEN_USER }) {
  const [created, deleted] = [before === NO_COMMIT, after === NO_COMMIT];
  const activity_type = created ? "branch_creation" : deleted ? "branch_deletion" : forced ? "force_push" : "push";
  const move = { ref, before, after };
  world.activity.push({ ...move, activity_type, id: ++world.lastId, node_id: "P", timestamp: world.time(), actor: user(by) });
  const commits = deleted ? [] : [{ id: after, message: `Commit ${after}` }];
  const compare = deleted ? null : (created ? templates.commit : templates.comparison).html_url;
  world.send("push", undefined, by, { ...move, created, deleted, forced, commits, head_commit: commits[0] ?? null, compare });
  for (const { number, head, state } of world.pulls) {
    if (state !== "open" || `refs/heads/${head.ref}` !== ref) continue;
    const { pull } = world.touch(number, { head: { ...head, sha: after } });
    world.send("pull_request", "synchronize", by, { pull_request: pull, before, after });
  }
}

/**
 * @param {World} world
 * @returns {Record<string, (path: number[], query: URLSearchParams, words: string[]) => unknown>}
 */
export const reads = (world) => ({
  "/actions/runs/{run_id}/jobs": ([id]) => {
    const found = jobs.filter((it) => it.run_id === id);
    return { total_count: found.length, jobs: found };
  },
  "/commits/{ref}": (_, __, [sha]) => commit(sha),
  "/commits/{ref}/status": (_, __, [sha]) => ({ ...templates.status, statuses: statuses.filter((it) => it.sha === sha) }),
  "/commits/{ref}/check-runs": (_, __, [sha]) => {
    const found = checkRuns.filter((it) => it.head_sha === sha);
    return { total_count: found.length, check_runs: found };
  },
  "/compare/{basehead}": (_, __, [range]) => ({ ...templates.comparison, commits: [commit(range.split("...")[1])] }),
  "/issues/{issue_number}/comments": ([number]) => world.comments.filter((it) => it.issue_url.endsWith(`/${number}`)),
  "/pulls/{pull_number}/comments": ([number]) =>
    world.lineComments.filter((it) => it.pull_request_url.endsWith(`/${number}`)),
});

/**
 * Answers a POST with its status and its body.
 *
 * @param {World} world
 * @param {string} path below the repository
 * @param {Json} body
 * @param {Map<string, string>} branches
 * @returns {[number, Json]}
 */
export function write(world, path, body, branches) {
  world.now += 1000;
  const [, number] = path.match(/^\/issues\/(\d+)\/comments$/) ?? [];
  if (number) {
    deeds.comment(world, { id: ++world.lastId, number: Number(number), by: TOKEN_USER, body: body.body });
    return [201, /** @type {Json} */ (world.comments.at(-1))];
  }
  if (path !== "/pulls") return [404, { message: "Not Found" }];

  /** @type {(message: string) => [number, Json]} */
  const invalid = (message) => [422, { message: "Validation Failed", errors: [{ message }] }];
  if (![body.head, body.base].every((it) => branches.has(`refs/heads/${it}`))) return invalid("No such branch.");
  if (world.pulls.some((it) => it.head.ref === body.head && it.state === "open")) {
    return invalid(`A pull request already exists for acme:${body.head}.`);
  }
  const { head: template } = example("pull-request");
  const repo = { ...template.repo, full_name: "acme/api" };
  /** @type {(ref: string) => Json} */
  const end = (ref) => ({ ...template, repo, ref, label: `acme:${ref}`, sha: branches.get(`refs/heads/${ref}`) });
  const pull_request = world.addPull({
    ...world.fresh(),
    ...body,
    number: world.issues.length + 1,
    user: user(TOKEN_USER),
    head: end(body.head),
    base: end(body.base),
  });
  world.send("pull_request", "opened", TOKEN_USER, { pull_request });
  return [201, pull_request];
}

/**
 * Fails a check and a status of other services than Actions.
 *
 * @param {World} world
 * @param {string} sha
 */
function failOtherChecks(world, sha) {
  const output = { ...templates.checkRun.output, summary: "Coverage fell." };
  checkRuns.push({ ...templates.checkRun, id: ++world.lastId, head_sha: sha, conclusion: "failure", output });
  statuses.push({ ...templates.status.statuses[0], id: ++world.lastId, sha, state: "error", description: "No agent." });
}

/** @type {typeof deeds} */
export const developmentDeeds = {
  moveBranch,
  label(world, { number, name, by = "grace" }) {
    const label = { name, color: "ffffff" };
    const { issue } = world.touch(number, { labels: [label] });
    world.record("labeled", issue, user(by), { label });
    world.send("issues", "labeled", by, { issue, label });
  },
  failJob(world, { sha, branch, log, withOthers = false }) {
    if (withOthers) failOtherChecks(world, sha);
    deeds.requestRun(world, {});
    const run = /** @type {Json} */ (world.runs.at(-1));
    const head_repository = { ...run.head_repository, full_name: "acme/api" };
    Object.assign(run, { name: "CI", head_sha: sha, head_branch: branch, head_repository });
    const steps = [{ ...templates.job.steps[0], name: "Test", conclusion: "failure" }];
    jobs.push({ ...templates.job, id: ++world.lastId, run_id: run.id, head_sha: sha, conclusion: "failure", steps });
    logs.set(world.lastId, log);
    deeds.finishRun(world, { id: run.id, conclusion: "failure" });
  },
};
