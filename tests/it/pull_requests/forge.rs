//! The repository acme/api on a real Gitea or on the mock of GitHub, and what people do to it.
//!
//! Both ada and grace may write to the repository, and eve may not. Rouse has ada's token, except
//! in a private repository on Gitea, where it has the owner's, which may list Actions runs.

use std::{env, fs, path::Path, process::Command};

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

const MOCK_TOKEN: &str = "github_pat_of_the_pull_request_tests";
const PASSWORD: &str = "a-password-for-tests";
const WORKFLOW: &str =
    "on: push\njobs:\n  test:\n    runs-on: any\n    steps:\n      - run: make\n";

pub(crate) struct Forge {
    _process: Process,
    pub(crate) is_gitea: bool,
    pub(crate) origin: String,
    pub(crate) token: String,
    admin_token: String,
    /// It holds `clone`, in which people commit.
    folder: TempDir,
}

/// Runs git as a person would, and returns its output.
fn git(folder: &Path, args: &[&str]) -> String {
    let mut command = Command::new("git");
    command.args([
        "-c",
        "user.name=Grace",
        "-c",
        "user.email=grace@example.com",
    ]);
    command.args(args).current_dir(folder).env_clear();
    let output = command
        .envs(env::var_os("PATH").map(|it| ("PATH", it)))
        .output()
        .unwrap();
    assert!(output.status.success(), "git {args:?}: {output:?}");
    String::from_utf8_lossy(&output.stdout).trim().into()
}

impl Forge {
    pub(crate) async fn github() -> Option<Self> {
        let (mut command, folder) = (peers()?.node("github-api.js"), tempfile::tempdir().unwrap());
        git(
            folder.path(),
            &["init", "--bare", "--initial-branch=main", "bare"],
        );
        command
            .args([MOCK_TOKEN, "100"])
            .arg(folder.path().join("bare"));
        let process = Process::spawn(command);
        let ready: Value = serde_json::from_str(&process.stdout_line(0).await).unwrap();
        let forge = Self {
            _process: process,
            is_gitea: false,
            origin: ready["url"].as_str().unwrap().into(),
            token: MOCK_TOKEN.into(),
            admin_token: MOCK_TOKEN.into(),
            folder,
        };
        Some(forge.with_first_commit())
    }

    pub(crate) async fn gitea(is_private: bool) -> Option<Self> {
        let (program, folder) = (conda_program("gitea")?, tempfile::tempdir().unwrap());
        let (port, home) = (Port::reserve(), folder.path());
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\nWORK_PATH = {}
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {}\nDOMAIN = 127.0.0.1\nDISABLE_SSH = true
             [database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL
             [security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2_v1
             [queue]\nTYPE = channel\nBATCH_LENGTH = 1
             [cron.update_checker]\nENABLED = false\n[log]\nLEVEL = Error",
            home.display(),
            port.address().port()
        );
        fs::write(home.join("app.ini"), settings).unwrap();
        let gitea = |words: &str| {
            let mut command = Command::new(&program);
            command
                .arg("--config")
                .arg(home.join("app.ini"))
                .args(words.split(' '));
            command.env_clear().env("HOME", home).env("USER", "git");
            command.envs(env::var_os("PATH").map(|it| ("PATH", it)));
            Process::spawn(command)
        };
        gitea("migrate").finish().await.success();
        let create = format!(
            "admin user create --admin --username acme --email acme@example.com \
             --password {PASSWORD} --access-token --must-change-password=false"
        );
        let created = gitea(&create).finish().await.success();
        let mut forge = Self {
            _process: gitea("web"),
            is_gitea: true,
            origin: format!("http://{}", port.address()),
            token: String::new(),
            admin_token: created.split_whitespace().next_back().unwrap().into(),
            folder,
        };
        let version = || forge.request(Method::GET, "/version").send();
        wait_until("Gitea", async || version().await.is_ok()).await;

        let repository = json!({ "name": "api", "private": is_private });
        forge.post("acme", "/user/repos", repository).await;
        let label = json!({ "name": "rouse", "color": "#00aa00" });
        forge.post("acme", "/repos/acme/api/labels", label).await;
        for name in ["ada", "grace", "eve"] {
            let user = json!({
                "username": name, "email": format!("{name}@example.com"), "password": PASSWORD,
                "must_change_password": false,
            });
            forge.post("acme", "/admin/users", user).await;
        }
        for name in ["ada", "grace"] {
            let path = format!("/repos/acme/api/collaborators/{name}");
            send(
                forge
                    .request(Method::PUT, &path)
                    .json(&json!({ "permission": "write" })),
            )
            .await;
        }
        let user = if is_private { "acme" } else { "ada" };
        let scopes = json!({ "name": "rouse", "scopes": ["write:issue", "write:repository"] });
        let request = http().post(format!("{}/api/v1/users/{user}/tokens", forge.origin));
        let token = send(request.basic_auth(user, Some(PASSWORD)).json(&scopes)).await;
        forge.token = token["sha1"].as_str().unwrap().into();
        let forge = forge.with_first_commit();
        let has_noticed = async || forge.get("").await["empty"] == false;
        wait_until("Gitea to notice the push", has_noticed).await;
        Some(forge)
    }

    fn with_first_commit(self) -> Self {
        git(
            self.folder.path(),
            &["init", "--initial-branch=main", "clone"],
        );
        let url = self
            .origin
            .replace("//", &format!("//x-access-token:{}@", self.admin_token));
        self.git(&["remote", "add", "origin", &format!("{url}/acme/api.git")]);
        self.commit(&[(".gitea/workflows/ci.yml", WORKFLOW), ("sum.txt", "0\n")]);
        self.git(&["push", "origin", "main"]);
        self
    }

    /// The keys of a source for this forge, reached at `origin`, apart from its `token`.
    pub(crate) fn source_keys(&self, origin: &str) -> String {
        match self.is_gitea {
            true => format!("kind = 'gitea'\nurl = '{origin}'\ninterval = '200ms'"),
            false => format!("kind = 'github'\napi_url = '{origin}/api/v3'\ninterval = '200ms'"),
        }
    }

    /// Runs git in the people's clone.
    pub(crate) fn git(&self, args: &[&str]) -> String {
        git(&self.folder.path().join("clone"), args)
    }

    pub(crate) fn commit(&self, files: &[(&str, &str)]) -> String {
        for (name, text) in files {
            let path = self.folder.path().join("clone").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        self.git(&["add", "--all"]);
        self.git(&["commit", "--message", "A person's commit"]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// Puts the people's clone at the end of `branch`, and returns that commit.
    pub(crate) fn switch(&self, branch: &str) -> String {
        self.git(&["fetch", "origin", branch]);
        self.git(&["checkout", "--detach", "FETCH_HEAD"]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// Commits `files` on `branch` as a person, and returns the commit.
    pub(crate) fn push(&self, branch: &str, files: &[(&str, &str)]) -> String {
        self.switch(branch);
        let commit = self.commit(files);
        self.git(&["push", "origin", &format!("HEAD:refs/heads/{branch}")]);
        commit
    }

    pub(crate) fn file(&self, branch: &str, name: &str) -> String {
        self.switch(branch);
        self.git(&["show", &format!("HEAD:{name}")])
    }

    /// The branches that Rouse has made.
    pub(crate) fn branches(&self) -> Vec<String> {
        let listed = self.git(&["ls-remote", "origin", "refs/heads/rouse/*"]);
        let names = listed
            .lines()
            .filter_map(|line| line.split_once("refs/heads/"));
        names.map(|(_, name)| name.into()).collect()
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let version = if self.is_gitea { 1 } else { 3 };
        let request = http().request(method, format!("{}/api/v{version}{path}", self.origin));
        request
            .bearer_auth(&self.admin_token)
            .header("user-agent", "tests")
    }

    /// Reads something below the repository.
    pub(crate) async fn get(&self, path: &str) -> Value {
        send(self.request(Method::GET, &format!("/repos/acme/api/{path}"))).await
    }

    /// Posts to Gitea as `user`.
    pub(crate) async fn post(&self, user: &str, path: &str, body: Value) -> Value {
        send(
            self.request(Method::POST, path)
                .header("sudo", user)
                .json(&body),
        )
        .await
    }

    /// Does one deed on the mock, and returns all webhooks since the last.
    pub(crate) async fn act(&self, name: &str, details: Value) -> Vec<Value> {
        let request = http().post(format!("{}/deeds", self.origin));
        let outcome = send(request.json(&json!([[name, details]]))).await;
        assert_eq!(outcome["faults"], json!([]), "against GitHub's description");
        outcome["webhooks"].as_array().unwrap().clone()
    }

    /// Opens an issue, labels it and returns its number.
    pub(crate) async fn ticket(&self) -> u64 {
        if !self.is_gitea {
            let number = self.get("issues?state=all").await.as_array().unwrap().len() as u64 + 1;
            self.act("openIssue", json!({ "number": number })).await;
            self.act("label", json!({ "number": number, "name": "rouse" }))
                .await;
            return number;
        }
        let issue = json!({ "title": "Found a bug", "body": "The sum is wrong." });
        let number = self.post("grace", "/repos/acme/api/issues", issue).await["number"].take();
        let path = format!("/repos/acme/api/issues/{number}/labels");
        self.post("grace", &path, json!({ "labels": ["rouse"] }))
            .await;
        number.as_u64().unwrap()
    }

    pub(crate) async fn pulls(&self) -> Vec<Value> {
        self.get("pulls?state=all")
            .await
            .as_array()
            .unwrap()
            .clone()
    }

    /// The first line of each comment that Rouse has written on an issue or a pull request.
    pub(crate) async fn answers(&self, number: u64) -> Vec<String> {
        let comments = self.get(&format!("issues/{number}/comments")).await;
        let bodies = comments
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|it| it["body"].as_str());
        let own = bodies.filter(|body| body.contains("<!-- rouse "));
        own.map(|body| body.lines().next().unwrap().into())
            .collect()
    }

    pub(crate) async fn comment(&self, number: u64, by: &str, body: &str) {
        if self.is_gitea {
            let path = format!("/repos/acme/api/issues/{number}/comments");
            self.post(by, &path, json!({ "body": body })).await;
        } else {
            let association = if by == "eve" { "NONE" } else { "COLLABORATOR" };
            let id = self.get("issues/comments").await.as_array().unwrap().len() + 1;
            let details = json!({
                "id": id, "number": number, "by": by, "association": association, "body": body,
            });
            self.act("comment", details).await;
        }
    }

    /// Asks for changes, with one comment on a line.
    pub(crate) async fn review(&self, number: u64, remark: &str) {
        if self.is_gitea {
            let line = json!({ "path": "sum.txt", "new_position": 1, "body": remark });
            let review =
                json!({ "event": "REQUEST_CHANGES", "body": "Nearly.", "comments": [line] });
            self.post(
                "grace",
                &format!("/repos/acme/api/pulls/{number}/reviews"),
                review,
            )
            .await;
        } else {
            let details =
                json!({ "number": number, "state": "changes_requested", "remark": remark });
            self.act("review", details).await;
        }
    }

    pub(crate) async fn merge(&self, number: u64) {
        if !self.is_gitea {
            self.act("merge", json!({ "number": number })).await;
            return;
        }
        let path = format!("/repos/acme/api/pulls/{number}");
        send(
            self.request(Method::PATCH, &path)
                .json(&json!({ "title": "Ready" })),
        )
        .await;
        let merge = || self.request(Method::POST, &format!("{path}/merge"));
        // Gitea refuses while it checks for conflicts.
        let merged = async || {
            Reply::of(merge().json(&json!({ "Do": "merge" })))
                .await
                .status
                == 200
        };
        wait_until("a merge", merged).await;
    }

    /// Fails the job for the end of `branch`. For Gitea, this takes the part of an Actions runner.
    pub(crate) async fn fail_job(&self, branch: &str, log: &str) {
        let sha = self.switch(branch);
        if !self.is_gitea {
            self.act(
                "failJob",
                json!({ "sha": sha, "branch": branch, "log": log }),
            )
            .await;
            return;
        }
        let path = "/repos/acme/api/actions/runners/registration-token";
        let token = self.post("acme", path, json!({})).await["token"].take();
        let call = |method: &str, body: Value| {
            let url = format!(
                "{}/api/actions/runner.v1.RunnerService/{method}",
                self.origin
            );
            http().post(url).json(&body)
        };
        let details = json!({ "name": "runner", "token": token, "labels": ["any"] });
        let runner = send(call("Register", details)).await["runner"].take();
        let [uuid, token] = ["uuid", "token"].map(|key| runner[key].as_str().unwrap());
        let call = |method, body| {
            send(
                call(method, body)
                    .header("x-runner-uuid", uuid)
                    .header("x-runner-token", token),
            )
        };
        let own_task = async || {
            let task = call("FetchTask", json!({})).await["task"].take();
            (task["context"]["sha"] == sha).then(|| task["id"].clone())
        };
        let (id, now) = (wait_for("a job", own_task).await, jiff::Timestamp::now());
        let rows = json!([{ "time": now, "content": log }]);
        call(
            "UpdateLog",
            json!({ "taskId": id, "rows": rows, "noMore": true }),
        )
        .await;
        let state = json!({ "id": id, "result": "RESULT_FAILURE", "stoppedAt": now });
        call("UpdateTask", json!({ "state": state })).await;
    }
}

async fn send(request: RequestBuilder) -> Value {
    let reply = Reply::of(request).await;
    assert!((200..300).contains(&reply.status), "{reply:?}");
    serde_json::from_str(&reply.body).unwrap_or_default()
}
