// One repository on GitHub, and what people do to it. Each deed changes what the REST API shows,
// and gives the webhooks that GitHub documents for it. Objects start from GitHub's own examples.

import { example } from "./description.js";

/** @typedef {Record<string, any>} Json */

const templates = {
  run: example("workflow-run"),
  workflow: example("workflow"),
  issue: example("issue"),
  pull: { ...example("pull-request"), labels: [], requested_teams: [], draft: false, merged_at: null },
  comment: example("issue-comment"),
  lineComment: example("pull-request-review-comment-2"),
  review: example("pull-request-review"),
  release: example("release"),
};

/** @param {string} login */
export function user(login) {
  return { ...templates.issue.user, login, type: login.endsWith("[bot]") ? "Bot" : "User" };
}

export class World {
  now = Date.parse("2026-01-01T00:00:00Z");
  lastId = 100;
  /** @type {Json[]} */ webhooks = [];
  /** @type {Json[]} */ runs = [];
  /** @type {Json[]} Those that are no longer their run's latest. */ attempts = [];
  /** @type {Json[]} */ workflows = [];
  /** @type {Json[]} With one for each pull request. */ issues = [];
  /** @type {Json[]} */ pulls = [];
  /** @type {Json[]} */ history = [];
  /** @type {Json[]} To the branches of forks. */ pushes = [];
  /** @type {Json[]} The pushes to its own branches. */ activity = [];
  /** @type {Json[]} */ comments = [];
  /** @type {Json[]} */ lineComments = [];
  /** @type {Json[]} */ reviews = [];
  /** @type {Json[]} */ releases = [];

  /** @param {string} origin */
  constructor(origin) {
    this.url = `${origin}/api/v3/repos/acme/api`;
    const { owner, ...repository } = example("full-repository-default-response");
    this.repository = {
      ...repository,
      owner: { ...owner, login: "acme" },
      name: "api",
      full_name: "acme/api",
      language: null,
      source: undefined,
    };
    this.workflows.push({ ...templates.workflow, id: 1, name: "CI" });
  }

  time() {
    return new Date(this.now).toISOString().replace(".000", "");
  }

  fresh() {
    return { id: ++this.lastId, created_at: this.time(), updated_at: this.time() };
  }

  /**
   * @param {string} event
   * @param {string | undefined} action
   * @param {string} by
   * @param {Json} parts
   */
  send(event, action, by, parts) {
    const body = { action, ...structuredClone(parts), repository: this.repository, sender: user(by) };
    this.webhooks.push({ event, body });
  }

  /**
   * @param {Json} fields
   * @param {Json} [pull]
   */
  addIssue(fields, pull) {
    const { url, diff_url, html_url, patch_url } = pull ?? {};
    const link = pull && { url, diff_url, html_url, patch_url };
    /** @type {Json} */
    const issue = { ...templates.issue, labels: [], state_reason: null, ...fields, pull_request: link };
    issue.url = `${this.url}/issues/${issue.number}`;
    this.issues.push(issue);
    return issue;
  }

  /** @param {Json} fields */
  addPull(fields) {
    /** @type {Json} */
    const pull = { ...templates.pull, ...fields, url: `${this.url}/pulls/${fields.number}` };
    this.pulls.push(pull);
    const { number, title, state, labels, created_at, updated_at } = pull;
    this.addIssue({ id: ++this.lastId, number, title, state, labels, created_at, updated_at }, pull);
    return pull;
  }

  /**
   * Changes an issue, or a pull request and its issue.
   *
   * @param {number} number
   * @param {Json} [change]
   */
  touch(number, change = {}) {
    const [issue, pull] = [this.issues, this.pulls].map((all) => all.find((it) => it.number === number));
    for (const it of [issue, pull]) Object.assign(it ?? {}, change, { updated_at: this.time() });
    return { issue: /** @type {Json} */ (issue), pull };
  }

  /**
   * @param {string} event
   * @param {Json} issue
   * @param {Json} sender
   * @param {Json} [details]
   */
  record(event, issue, sender, details = {}) {
    const { id, created_at } = this.fresh();
    // The history names the assignee as an assignment's actor.
    const who = details.assignee ? { actor: details.assignee, assigner: sender } : { actor: sender };
    const constant = { node_id: "E", url: this.url, commit_id: null, commit_url: null };
    this.history.push({ id, created_at, event, issue, ...constant, ...who, ...details });
  }

  /**
   * @param {string} action
   * @param {Json} run
   * @param {Json} change
   */
  moveRun(action, run, change) {
    Object.assign(run, change, { updated_at: this.time() });
    const parts = { workflow_run: run, workflow: this.workflows[0] };
    this.send("workflow_run", action, run.triggering_actor.login, parts);
  }
}

/**
 * @param {Json[]} all
 * @param {number} id
 */
const byId = (all, id) => /** @type {Json} */ (all.find((it) => it.id === id));

/** @type {Record<string, (world: World, details: Json) => void>} */
export const deeds = {
  wait(world, { hours }) {
    world.now += hours * 3_600_000;
  },

  // With `lag`, it shows up that many seconds after it was created.
  requestRun(world, { id, by = "ada", lag = 0 }) {
    world.now -= lag * 1000;
    const run = {
      ...templates.run,
      ...world.fresh(),
      id: id ?? 1_000_000 + world.lastId,
      name: "Deploy, by its run-name",
      workflow_id: 1,
      workflow_url: `${world.url}/actions/workflows/1`,
      run_attempt: 1,
      run_started_at: world.time(),
      actor: user(by),
      triggering_actor: user(by),
    };
    world.runs.push(run);
    world.moveRun("requested", run, { status: "queued", conclusion: null });
    world.now += lag * 1000;
  },
  startRun(world, { id }) {
    world.moveRun("in_progress", byId(world.runs, id), { status: "in_progress" });
  },
  finishRun(world, { id, conclusion }) {
    world.moveRun("completed", byId(world.runs, id), { status: "completed", conclusion });
  },
  rerun(world, { id, by = "grace" }) {
    const run = byId(world.runs, id);
    world.attempts.push({ ...run });
    const attempt = { run_attempt: run.run_attempt + 1, run_started_at: world.time(), triggering_actor: user(by) };
    world.moveRun("in_progress", run, { ...attempt, status: "in_progress", conclusion: null });
  },
  skipRuns(world, { count, quietly = false }) {
    for (let made = 0; made < count; made++) {
      world.now += 1000;
      deeds.requestRun(world, {});
      deeds.finishRun(world, { id: world.runs.at(-1)?.id, conclusion: "skipped" });
      if (quietly) world.webhooks.splice(-2);
    }
  },
  deleteLogs(world, { id }) {
    byId(world.runs, id).updated_at = world.time();
  },

  openIssue(world, { number, by = "ada" }) {
    const issue = world.addIssue({ ...world.fresh(), number, user: user(by) });
    world.send("issues", "opened", by, { issue });
  },
  openPull(world, { number, by = "ada" }) {
    const pull_request = world.addPull({ ...world.fresh(), number, user: user(by) });
    world.send("pull_request", "opened", by, { pull_request });
  },
  close(world, { number, by = "grace" }) {
    const { issue, pull } = world.touch(number, { state: "closed", state_reason: "not_planned" });
    world.record("closed", issue, user(by), { state_reason: "not_planned" });
    world.send(pull ? "pull_request" : "issues", "closed", by, pull ? { pull_request: pull } : { issue });
  },
  reopen(world, { number, by = "ada" }) {
    const { issue, pull } = world.touch(number, { state: "open", state_reason: "reopened" });
    world.record("reopened", issue, user(by));
    world.send(pull ? "pull_request" : "issues", "reopened", by, pull ? { pull_request: pull } : { issue });
  },
  merge(world, { number, by = "grace" }) {
    const { issue, pull } = world.touch(number, { state: "closed", merged: true, merged_at: world.time() });
    for (const event of ["merged", "closed", "head_ref_deleted"]) world.record(event, issue, user(by));
    world.send("pull_request", "closed", by, { pull_request: pull });
  },
  rename(world, { number, by = "grace" }) {
    const from = world.touch(number).issue.title;
    const { issue } = world.touch(number, { title: `${from}!` });
    world.record("renamed", issue, user(by), { rename: { from, to: issue.title } });
    world.send("issues", "edited", by, { issue, changes: { title: { from } } });
  },
  push(world, { number, sha, by = "helper[bot]" }) {
    const { head } = /** @type {Json} */ (world.touch(number).pull);
    const { pull } = world.touch(number, { head: { ...head, sha } });
    const move = { before: head.sha, after: sha };
    const constant = { node_id: "P", activity_type: "push", ref: `refs/heads/${head.ref}` };
    world.pushes.push({ ...constant, ...move, id: ++world.lastId, timestamp: world.time(), actor: user(by) });
    world.send("pull_request", "synchronize", by, { pull_request: pull, ...move });
  },

  comment(world, { id, number, by = "grace", association = "COLLABORATOR", body = templates.comment.body }) {
    const { issue } = world.touch(number);
    const comment = { ...templates.comment, ...world.fresh(), id, body, issue_url: issue.url, user: user(by), author_association: association };
    world.comments.push(comment);
    world.send("issue_comment", "created", by, { comment, issue });
  },
  editComment(world, { id, by = "ada" }) {
    const comment = byId(world.comments, id);
    Object.assign(comment, { body: `${comment.body}!`, updated_at: world.time() });
    const issue = world.issues.find((it) => it.url === comment.issue_url);
    world.send("issue_comment", "edited", by, { comment, issue });
  },
  // Its one comment was drafted an hour before.
  review(world, { number, by = "grace", state = "approved", remark = templates.lineComment.body }) {
    const pull = /** @type {Json} */ (world.touch(number).pull);
    const common = { user: user(by), pull_request_url: pull.url };
    const review = { ...templates.review, ...common, id: ++world.lastId, body: "", submitted_at: world.time() };
    const comment = { ...templates.lineComment, ...common, ...world.fresh(), pull_request_review_id: review.id };
    comment.body = remark;
    comment.created_at = new Date(world.now - 3_600_000).toISOString();
    world.reviews.push({ ...review, state: state.toUpperCase() });
    world.lineComments.push(comment);
    const sent = { ...review, state, body: null };
    world.send("pull_request_review", "submitted", by, { review: sent, pull_request: pull });
    world.send("pull_request_review_comment", "created", by, { comment, pull_request: pull });
  },

  release(world, { id, draft = false, prerelease = false, by = "ada" }) {
    const published_at = draft ? null : world.time();
    const release = { ...templates.release, ...world.fresh(), id, draft, prerelease, published_at, author: user(by) };
    world.releases.push(release);
    const actions = draft ? ["created"] : ["created", "published", prerelease ? "prereleased" : "released"];
    for (const action of actions) world.send("release", action, by, { release });
  },
  changeRelease(world, { id, change, actions, by = "grace" }) {
    const release = Object.assign(byId(world.releases, id), change, { updated_at: world.time() });
    release.published_at = release.draft ? null : (release.published_at ?? world.time());
    for (const action of actions) world.send("release", action, by, { release });
  },
};
