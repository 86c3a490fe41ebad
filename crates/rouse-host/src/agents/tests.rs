use std::{
    fs, io,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command},
    sync::Arc,
    time::Duration,
};

use sysinfo::{ProcessStatus, ProcessesToUpdate, System};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::{command::Running, process_tree::Leader, *};
use crate::ids::new_run_id;

const MAX_OUTPUT: u64 = 4096;

/// Starts a child with no environment and one in a session of its own, and lists all three.
const FAMILY: &str = r#"
env -i sleep 600 & echo $! >> "$PIDS.new"
perl -MPOSIX -e 'setsid; print "$$\n"; close STDOUT; sleep 600' >> "$PIDS.new" &
until [ "$(wc -l < "$PIDS.new")" -eq 2 ]; do sleep 0.01; done
echo $$ >> "$PIDS.new"; mv "$PIDS.new" "$PIDS"
"#;

/// An agent that is a shell script beside the configuration.
struct Script {
    agent: Arc<CommandAgent>,
    folders: RunFolders,
    base: TempDir,
}

impl Script {
    fn new(script: &str, keys: &str) -> Self {
        let base = tempfile::tempdir().unwrap();
        fs::write(base.path().join("agent.sh"), script).unwrap();
        let pids = base.path().join("pids");
        let config = format!("command = ['sh', 'agent.sh']\nenv.PIDS = {pids:?}\n{keys}");
        let config = toml::from_str(&config).unwrap();
        let folders = RunFolders::new(base.path());
        let agent = CommandAgent::new("a", &config, base.path(), folders.clone(), MAX_OUTPUT);
        Self {
            agent: Arc::new(agent),
            folders,
            base,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.base.path().join(name)
    }

    async fn start(&self, prompt: &str) -> io::Result<Running> {
        let event = r#"{"eventId":"e1"}"#.into();
        let job = Job {
            run_id: new_run_id(),
            prompt: prompt.into(),
            event,
            tools: None,
            timeout: None,
        };
        self.agent.start(job).await
    }

    async fn run(&self, prompt: &str) -> Result<String, String> {
        let running = self.start(prompt).await.unwrap();
        let outcome = running.finish(&CancellationToken::new()).await.unwrap();
        outcome.map_err(|failure| failure.to_string())
    }

    async fn family(&self) -> Vec<u32> {
        for _ in 0..6000 {
            if let Ok(pids) = fs::read_to_string(self.path("pids")) {
                return pids.lines().map(|pid| pid.parse().unwrap()).collect();
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("the agent never listed its processes");
    }

    async fn assert_nothing_is_left(&self) {
        let family = self.family().await;
        assert_eq!(family.len(), 3);
        assert!(!family.iter().any(|&pid| is_alive(pid)), "{family:?}");
        assert_eq!(fs::read_dir(self.path("runs")).unwrap().count(), 0);
    }
}

fn is_alive(pid: u32) -> bool {
    let pid = sysinfo::Pid::from_u32(pid);
    let mut system = System::new().unwrap();
    system.refresh_processes(ProcessesToUpdate::Some(&[pid]), true);
    let status = system.process(pid).map(|process| process.status());
    status.is_some_and(|status| status != ProcessStatus::Zombie)
}

#[tokio::test]
async fn an_agent_gets_its_prompt_event_arguments_and_an_empty_folder() {
    let script = r#"cat; cat "$ROUSE_EVENT_FILE"; echo " $1 $WORD ${ROUSE_RUN_ID%_*} [$(ls)]""#;
    let agent = Script::new(script, "args = ['$(one) two']\nenv.WORD = 'three'");
    let answer = agent.run("Hello ").await.unwrap();
    assert_eq!(answer, r#"Hello {"eventId":"e1"} $(one) two three run []"#);
}

#[tokio::test]
async fn an_agent_starts_in_its_workdir_or_not_at_all() {
    let agent = Script::new("", "workdir = 'repo'");
    let error = agent.start("").await.err().unwrap().to_string();
    assert!(error.starts_with("`agents.a.workdir`"), "{error}");
    fs::create_dir(agent.path("repo")).unwrap();
    fs::write(agent.path("repo/agent.sh"), "echo in the repo").unwrap();
    assert_eq!(agent.run("").await.unwrap(), "in the repo");
}

#[tokio::test]
async fn an_agent_may_ignore_a_long_prompt_fill_stderr_and_answer_in_any_bytes() {
    let agent = Script::new(r"head -c 1000000 /dev/zero >&2; printf 'ok\377\n'", "");
    assert_eq!(agent.run(&"x".repeat(1 << 20)).await.unwrap(), "ok\u{fffd}");
}

#[tokio::test]
async fn a_failure_gives_the_status_and_the_last_words_without_secrets() {
    let script = r#"yes noise | head -n 9000 >&2; echo "bad key $KEY" >&2; exit 3"#;
    let agent = Script::new(script, "env.KEY = 'sk-0123456789'");
    let error = agent.run("").await.unwrap_err();
    assert!(error.starts_with("the agent failed (exit status: 3)"));
    assert!(error.ends_with("noise\nbad key $KEY") && error.len() < 2200);

    let error = Script::new("echo Please sign in; exit 1", "").run("").await;
    assert!(error.unwrap_err().ends_with("It said: Please sign in"));
}

#[tokio::test]
async fn output_is_bounded() {
    let at_limit = Script::new("head -c 4096 /dev/zero", "").run("").await;
    assert_eq!(at_limit.unwrap().len(), 4096);
    for script in ["head -c 4097 /dev/zero", "yes; sleep 600"] {
        let error = Script::new(script, "").run("").await.unwrap_err();
        assert!(error.contains("4KiB; raise `limits.run_output`"), "{error}");
    }
}

#[tokio::test]
async fn the_whole_tree_ends_with_an_agent_that_has_answered() {
    let agent = Script::new(&format!("{FAMILY}echo done"), "");
    assert_eq!(agent.run("").await.unwrap(), "done");
    agent.assert_nothing_is_left().await;
}

#[tokio::test]
async fn the_time_limit_ends_a_tree_that_ignores_sigterm() {
    let agent = Script::new(&format!("trap '' TERM\n{FAMILY}wait"), "timeout = '1h'");
    let running = agent.start("").await.unwrap();
    agent.family().await;
    tokio::time::pause();
    let outcome = running.finish(&CancellationToken::new()).await.unwrap();
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains("after 1h; raise `agents.a.timeout`"));
    agent.assert_nothing_is_left().await;
}

#[tokio::test]
async fn a_tree_that_a_crash_left_is_ended_at_the_next_start() {
    let agent = Script::new(&format!("{FAMILY}wait"), "");
    let _never_finished = agent.start("").await.unwrap();
    assert!(agent.family().await.into_iter().all(is_alive));
    agent.folders.clear_leftovers();
    agent.assert_nothing_is_left().await;
}

#[test]
fn a_recorded_pid_is_ended_only_if_it_is_still_the_same_process() {
    let agent = Script::new("", "");
    let mut sleeper = Command::new("sleep");
    let mut sleeper: Child = sleeper.arg("600").process_group(0).spawn().unwrap();
    let same = Leader::identify(sleeper.id()).unwrap();
    let earlier = Leader {
        started: same.started - 60,
        ..same
    };
    let survives = [earlier, same].map(|recorded| {
        let folder = agent.folders.of(&new_run_id());
        folder.create("", "").unwrap();
        folder.record_leader(recorded).unwrap();
        agent.folders.clear_leftovers();
        is_alive(sleeper.id())
    });
    sleeper.kill().unwrap();
    sleeper.wait().unwrap();
    assert_eq!(survives, [true, false]);
}
