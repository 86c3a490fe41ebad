use std::{fs, io::Write, os::unix::fs::symlink};

use tempfile::TempDir;

use super::*;
use crate::triggers::edit;

const QUICK: &str = "kind = 'files'\ninterval = '20ms'\nsettle = '100ms'";

impl Peer for TempDir {
    const BURST: usize = 100;
    const SERIAL: &str = "name";

    async fn add(&mut self, serials: Range<usize>) {
        serials.for_each(|serial| fs::write(self.path().join(serial.to_string()), "text").unwrap());
    }

    /// A writer that is killed leaves its unfinished file behind.
    async fn crash(&mut self) {
        fs::write(self.path().join("next.part"), "te").unwrap();
    }
}

async fn watch(keys: &str) -> Rouse {
    let site = Site::new(&config(&format!("{QUICK}\n{keys}")));
    site.write("drop/old.txt", "was there");
    let rouse = site.up().await;
    ready(&rouse, "it").await;
    rouse
}

fn summary(events: &[Event]) -> Vec<String> {
    let mut lines = Vec::from_iter(
        events
            .iter()
            .map(|it| format!("{} {}", it.name, it.data["path"].as_str().unwrap())),
    );
    lines.sort();
    lines
}

#[tokio::test]
async fn a_folder_keeps_the_contract() {
    let mut folder = TempDir::new().unwrap();
    let mut rouse = start(&format!("{QUICK}\npath = {:?}", folder.path())).await;
    contract::check(&mut folder, &mut rouse).await;
}

#[tokio::test]
async fn what_happened_while_rouse_was_off_is_found_and_links_and_hidden_files_are_not() {
    let mut rouse = watch("path = 'drop'\npattern = '*.txt'").await;
    rouse.write("drop/a b/Größe.TXT", "1");
    rouse.write("drop/gone.txt", "1");
    arrived(&rouse, 2).await;
    rouse.kill().await;
    for name in [
        "new.txt",
        "a b/Größe.TXT",
        ".hidden.txt",
        ".git/x.txt",
        "other.md",
    ] {
        rouse.write(&format!("drop/{name}"), "22");
    }
    fs::remove_file(rouse.path("drop/gone.txt")).unwrap();
    symlink(rouse.path("rouse.toml"), rouse.path("drop/link.txt")).unwrap();
    fs::set_permissions(
        rouse.path("drop/old.txt"),
        std::os::unix::fs::PermissionsExt::from_mode(0o600),
    )
    .unwrap();
    rouse.restart().await;

    let all = arrived(&rouse, 5).await;
    assert_eq!(
        summary(&all[2..]),
        ["added new.txt", "changed a b/Größe.TXT", "removed gone.txt"]
    );
    let changed = all.iter().find(|it| it.name == "changed").unwrap();
    assert_eq!(
        (&changed.data["size"], &changed.data["previous"]["size"]),
        (&json!(2), &json!(1))
    );
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_file_counts_only_once_its_writer_has_closed_it() {
    let rouse = watch("path = 'drop'").await;
    let mut slow = fs::File::create(rouse.path("drop/slow")).unwrap();
    slow.write_all(b"half").unwrap();
    rouse.write("drop/quick", "all");
    assert_eq!(summary(&arrived(&rouse, 1).await), ["added quick"]);
    slow.write_all(b" and the rest").unwrap();
    drop(slow);
    assert_eq!(field(&arrived(&rouse, 2).await, "size"), json!([3, 17]));
}

#[tokio::test]
async fn a_missing_folder_or_a_new_pattern_removes_and_adds_nothing() {
    let mut rouse = watch("path = 'drop'\npattern = '*.txt'").await;
    rouse.write("drop/old.md", "was there");
    fs::rename(rouse.path("drop"), rouse.path("away")).unwrap();
    health_when(&rouse, "it", says("cannot list")).await;
    assert_eq!(diagnosis(&rouse, "it").await.0, "fail");
    fs::rename(rouse.path("away"), rouse.path("drop")).unwrap();
    rouse.configure(&config(&format!(
        "{QUICK}\npath = 'drop'\npattern = '*.md'"
    )));
    rouse.restart().await;
    passes(&rouse, "it", "ok", 1).await;
    rouse.write("drop/new.md", "1");
    assert_eq!(summary(&arrived(&rouse, 1).await), ["added new.md"]);
}

#[tokio::test]
async fn the_data_folder_is_never_watched() {
    let rouse = watch("path = '.'\nstart = 'earliest'").await;
    assert_eq!(
        summary(&arrived(&rouse, 2).await),
        ["added drop/old.txt", "added rouse.toml"]
    );
}

#[tokio::test]
async fn a_run_of_the_example_reads_the_file_that_woke_it_and_no_other() {
    let site = example("files.toml");
    let script = "cat $(sed -n 's/.*came with the event are in \\(.*\\), where.*/\\1/p')/1-*";
    let command = format!("{script}; cat {:?}; true", site.path("drop/old.txt"));
    site.write("agent.sh", command);
    edit(&site, r#"["${AGENT:-cat}"]"#, "['sh', 'agent.sh']");
    edit(&site, r#"kind    = "files""#, QUICK);
    site.write("drop/old.txt", "Another invoice");
    let sample = site.run(["trigger", "test", "invoices"]).await.success();
    assert!(sample.contains("invoices/1042.pdf"), "{sample}");
    let rouse = site.up().await;
    ready(&rouse, "drop").await;
    rouse.write("drop/in/$(März) 1042.txt", "Total: 19.90");
    assert_eq!(first_result(&rouse).await["output"], "Total: 19.90");
    let copies = async || {
        fs::read_dir(rouse.path("data/event-files"))
            .unwrap()
            .count()
    };
    wait_until("the copies to go", async || copies().await == 0).await;
}

#[tokio::test]
async fn a_run_gets_no_link_no_file_of_rouses_own_and_no_more_than_its_limit() {
    let rouse = watch(
        r#"path = '.'
        pattern = ['*.txt', 'rouse.toml']
        [limits]
        run_files = '10B'
        [agents.reader]
        command = ['sh', '-c', 'cat "$ROUSE_EVENT_FILE"']
        [triggers.read]
        event = 'it.changed'
        agent = 'reader'"#,
    )
    .await;
    let files_of = async |event: &Event| {
        let words = ["trigger", "test", "read", "--event", &event.id, "--run"];
        rouse.run(words).await.success()
    };
    rouse.write("drop/old.txt", "more than ten bytes");
    let changed = arrived(&rouse, 1).await.remove(0);
    let shown = files_of(&changed).await;
    assert!(shown.contains("would exceed `limits.run_files`"), "{shown}");

    fs::remove_file(rouse.path("drop/old.txt")).unwrap();
    rouse.write("private", "small");
    symlink(rouse.path("private"), rouse.path("drop/old.txt")).unwrap();
    let shown = files_of(&changed).await;
    assert!(shown.contains("no longer a plain file"), "{shown}");

    rouse.write("rouse.toml", rouse.read("rouse.toml") + "\n");
    let all = arrived(&rouse, 3).await;
    let shown = files_of(
        all.iter()
            .find(|it| it.data["name"] == "rouse.toml")
            .unwrap(),
    )
    .await;
    assert!(shown.contains("one of Rouse's own files"), "{shown}");
}
