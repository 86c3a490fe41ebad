use std::{fs, io::Write, os::unix::fs::symlink};

use tempfile::TempDir;

use super::*;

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
