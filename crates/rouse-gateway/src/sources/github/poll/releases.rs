//! Releases. GitHub lists them in no stated order, so a full pass reads them all.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::repository::{GithubEvent, Repository, time};
use super::scan::raise;
use crate::polling::{PollError, fingerprint};

/// The key of the time before which a published release makes no event, even if it is unknown.
const FLOOR: &str = "floor";
const RELEASE: &str = "release/";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Stage {
    Draft,
    Prerelease,
    Full,
}

#[derive(Serialize, Deserialize)]
struct Seen {
    stage: Stage,
    details: String,
    updated: Timestamp,
}

impl Seen {
    fn of(release: &Value) -> Self {
        let details = ["name", "body", "tag_name", "target_commitish"].map(|key| &release[key]);
        Self {
            stage: match (release["draft"] == true, release["prerelease"] == true) {
                (true, _) => Stage::Draft,
                (false, true) => Stage::Prerelease,
                (false, false) => Stage::Full,
            },
            details: fingerprint(&json!(details)),
            updated: time(&release["updated_at"]),
        }
    }
}

pub(super) async fn poll(repository: &mut Repository<'_>, full: bool) -> Result<(), PollError> {
    let floor = repository.pass.recall::<Timestamp>(FLOOR);
    let floor = floor.or(repository.feed.looks_back.then_some(Timestamp::UNIX_EPOCH));
    let mut next = Some(repository.list_url("releases", &[]));
    let (mut read, mut listed, mut saw_all) = (Vec::new(), HashSet::new(), true);
    let mut newest: Option<Timestamp> = None;
    while let Some(url) = next
        .take()
        .filter(|_| read.len() < repository.feed.max_pages)
    {
        let page = repository.page_again(&url).await?;
        for release in page.items.iter().rev() {
            listed.insert(key_of(release));
            newest = newest.max(Some(time(&release["published_at"])));
            observe(repository, release, floor).await?;
        }
        repository.remember_page(&url, &page.tag);
        read.push(url);
        saw_all &= !page.is_unchanged;
        next = page.tag.next;
        if next.is_some() && !full {
            return Ok(());
        }
    }

    repository.forget_pages_but(&read);
    // A list that is wrongly empty would make each draft new again.
    saw_all &= !listed.is_empty();
    if saw_all || floor.is_none() {
        let floor = raise(floor, newest, repository.api.now);
        repository.pass.remember(FLOOR, &floor);
    }
    for (key, seen) in repository.pass.recall_all::<Seen>(RELEASE) {
        if saw_all && !listed.contains(&key) && floor.is_some_and(|floor| seen.updated < floor) {
            repository.pass.forget(&key);
        }
    }
    Ok(())
}

/// Without a `floor`, this is the first pass.
async fn observe(
    repository: &mut Repository<'_>,
    release: &Value,
    floor: Option<Timestamp>,
) -> Result<(), PollError> {
    let (key, mut seen) = (key_of(release), Seen::of(release));
    let known = repository.pass.recall::<Seen>(&key);
    let published = time(&release["published_at"]);
    seen.updated = seen.updated.max(published);
    let actions = match (&known, floor) {
        (_, None) => &[],
        (Some(known), _) if known.updated > seen.updated && release["updated_at"].is_string() => {
            return Ok(());
        }
        (None, Some(floor)) if seen.stage != Stage::Draft && published < floor => &[],
        (Some(known), _) if known.stage == seen.stage && known.details != seen.details => {
            &["edited"][..]
        }
        (known, _) => moves(known.as_ref().map(|known| known.stage), seen.stage),
    };
    let at = match &known {
        None if seen.stage != Stage::Draft => published,
        _ => repository.api.now,
    };
    let event = |action: &&'static str| GithubEvent {
        event: "release",
        action,
        id: format!("{}-{}-{:.8}", release["id"], at.as_second(), seen.details),
        at,
        body: json!({ "release": release, "sender": known.is_none().then_some(&release["author"]) }),
    };
    repository.emit(actions.iter().map(event).collect()).await?;
    repository.pass.remember(&key, &seen);
    Ok(())
}

/// The webhooks that GitHub sends when a release goes from one stage to another.
fn moves(from: Option<Stage>, to: Stage) -> &'static [&'static str] {
    use Stage::{Draft, Full, Prerelease};
    match (from, to) {
        (None, Draft) => &["created"],
        (None, Prerelease) => &["created", "published", "prereleased"],
        (None, Full) => &["created", "published", "released"],
        (Some(Draft), Prerelease) => &["published"],
        (Some(Draft), Full) => &["published", "released"],
        (Some(Prerelease), Full) => &["released"],
        (Some(Full), Prerelease) => &["prereleased"],
        (Some(Prerelease | Full), Draft) => &["unpublished"],
        (Some(Draft), Draft) | (Some(Prerelease), Prerelease) | (Some(Full), Full) => &[],
    }
}

fn key_of(release: &Value) -> String {
    format!("{RELEASE}{}", release["id"])
}
