//! The files in a folder. The event types are in `events.toml`.
//!
//! Each pass compares a scan with the stored listing. That finds what happened while Rouse was off,
//! and works on network disks, which send no notifications.

mod scan;

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use globset::{GlobBuilder, GlobSet};
use rouse_config::{ConfigPath, OneOrMany, Problem};
use rouse_connect::Pool;
use rouse_ids::short_hash;
use serde::Deserialize;
use serde_json::{Value, json};

use self::scan::{Listing, Scope, Stamp, being_written};
use crate::event_files::EventFile;
use crate::event_types::{Declarations, built_in};
use crate::ingest::{HealthCheck, SourceContext, SourceKind, SourceTask};
use crate::polling::{self, FailureKind, Feed, Pass, PollError, Start};

const INTERVAL: rouse_config::Duration = rouse_config::Duration::from_secs(1);
const SETTLE: rouse_config::Duration = rouse_config::Duration::from_secs(2);
const MAX_FILES: usize = 100_000;

const FILE: &str = "file/";
/// The key of the folder's device, and of the patterns under which it was listed.
const SCANNED: &str = "scanned";

/// Rouse watches a folder, and makes events of the files that are added, changed and removed.
#[derive(Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The folder to watch, with the folders inside it.
    path: ConfigPath,
    /// Which files count. `"*.pdf"` matches at any depth, and `"in/*.pdf"` only in `in`.
    #[serde(default)]
    pattern: OneOrMany<String>,
    /// How long a file must stay unchanged to count as whole.
    #[schemars(extend("default" = SETTLE))]
    settle: Option<rouse_config::Duration>,
    /// The least time between two scans.
    #[schemars(extend("default" = INTERVAL))]
    interval: Option<rouse_config::Duration>,
    /// With `earliest`, the files that are there at the first scan count as added.
    #[serde(default)]
    start: Start,
    /// A folder with more files than this makes the scan fail.
    #[schemars(extend("default" = MAX_FILES))]
    max_files: Option<NonZeroUsize>,
}

fn compile(patterns: &[String]) -> Result<GlobSet, globset::Error> {
    let mut set = GlobSet::builder();
    for pattern in patterns {
        let anchored = match pattern.contains('/') {
            true => pattern
                .trim_start_matches("./")
                .trim_start_matches('/')
                .to_owned(),
            false => format!("**/{pattern}"),
        };
        // Scanners and cameras write their extensions in capitals.
        let mut glob = GlobBuilder::new(&anchored);
        set.add(
            glob.literal_separator(true)
                .case_insensitive(true)
                .build()?,
        );
    }
    set.build()
}

impl Config {
    fn feed(self: Arc<Self>, pool: &Pool, data_dir: Option<&Path>) -> Option<Folder> {
        let scope = Scope {
            folder: self.path.resolve(pool.base_dir()),
            patterns: compile(self.pattern.as_slice()).ok()?,
            max_files: self.max_files.map_or(MAX_FILES, usize::from),
            data_dir: data_dir.map(Into::into),
        };
        Some(Folder {
            config: self,
            scope: scope.into(),
            unsettled: HashMap::new(),
        })
    }
}

impl SourceKind for Config {
    fn folder(&self) -> Option<&ConfigPath> {
        Some(&self.path)
    }

    fn check(&self) -> Result<(), Problem> {
        let compiled = compile(self.pattern.as_slice());
        compiled
            .map(drop)
            .map_err(|error| Problem::new(["pattern"], error.kind().to_string()))
    }

    fn declarations(&self, source: &str) -> Result<Declarations, Problem> {
        built_in(source, include_str!("events.toml"))
    }

    fn activity(&self) -> Option<String> {
        Some(format!(
            "watches {}",
            self.path.resolve("".as_ref()).display()
        ))
    }

    fn task(self: Arc<Self>, context: SourceContext) -> Option<SourceTask> {
        let feed = self.feed(&context.pool, Some(context.store.folder()))?;
        Some(polling::task(context, vec![feed]))
    }

    fn health_check(self: Arc<Self>, pool: &Pool) -> Option<HealthCheck> {
        Some(polling::health_check(vec![self.feed(pool, None)?]))
    }
}

struct Folder {
    config: Arc<Config>,
    scope: Arc<Scope>,
    /// The files that differ from the listing, each with its state and since when it has had that.
    unsettled: HashMap<String, (Option<Stamp>, Instant)>,
}

/// A path may be too long for a key.
fn key_of(path: &str) -> String {
    format!("{FILE}{}", short_hash(path))
}

impl Folder {
    async fn scan(&self) -> Result<Listing, PollError> {
        let scope = Arc::clone(&self.scope);
        let scanned = tokio::task::spawn_blocking(move || scope.scan()).await;
        scanned
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| {
                FailureKind::Permanent.because(format!("cannot list {}: {error}", self.name()))
            })
    }

    /// The stored listing. Files that a new source or a new pattern takes in are added to it, and
    /// files that a pattern leaves out are taken off it, without events.
    fn known(
        &self,
        pass: &mut Pass,
        listing: &Listing,
    ) -> Result<BTreeMap<String, Stamp>, PollError> {
        let stored = pass.recall_all::<(String, Stamp)>(FILE).into_iter();
        let mut known = BTreeMap::from_iter(stored.map(|(_, file)| file));
        let (scanned, patterns) = (
            pass.recall::<(u64, Vec<String>)>(SCANNED),
            self.config.pattern.as_slice(),
        );
        if let Some((device, _)) = scanned
            && device != listing.device
            && listing.files.is_empty()
            && !known.is_empty()
        {
            let message = format!(
                "{} is empty and on another disk; mount its disk",
                self.name()
            );
            return Err(FailureKind::Transient.because(message));
        }
        if scanned
            .as_ref()
            .is_none_or(|(_, before)| before != patterns)
        {
            for (path, _) in known.extract_if(.., |path, _| !self.scope.includes(path)) {
                pass.forget(&key_of(&path));
            }
            let before = scanned.and_then(|(_, before)| compile(&before).ok());
            let was_included = |path: &str| {
                before
                    .as_ref()
                    .is_some_and(|it| it.is_empty() || it.is_match(path))
            };
            for (path, stamp) in &listing.files {
                if self.config.start == Start::Latest && !was_included(path) {
                    pass.remember(&key_of(path), &(path, stamp));
                    known.insert(path.clone(), *stamp);
                }
            }
        }
        pass.remember(SCANNED, &(listing.device, patterns));
        Ok(known)
    }

    /// The paths that differ from `known`, and have not changed for `settle`.
    fn settled(&mut self, known: &BTreeMap<String, Stamp>, listing: &Listing) -> Vec<String> {
        let is_unread = |path: &str| {
            listing
                .unread
                .iter()
                .any(|(it, _)| Path::new(path).starts_with(it))
        };
        let gone = known
            .keys()
            .filter(|path| !listing.files.contains_key(*path) && !is_unread(path));
        let changed = listing.files.iter();
        let changed = changed
            .filter(|(path, now)| known.get(*path).is_none_or(|it| !it.is_same_content(now)));
        let (before, mut settled) = (std::mem::take(&mut self.unsettled), Vec::new());
        for path in gone.chain(changed.map(|(path, _)| path)) {
            let state = listing.files.get(path).copied();
            let since = before
                .get(path)
                .filter(|(it, _)| *it == state)
                .map(|(_, since)| *since);
            if since.is_some_and(|it| it.elapsed() >= self.config.settle.unwrap_or(SETTLE).get()) {
                settled.push(path.clone());
            }
            self.unsettled
                .insert(path.clone(), (state, since.unwrap_or_else(Instant::now)));
        }
        settled
    }
}

fn emit(pass: &mut Pass, folder: &Path, path: &str, before: Option<&Stamp>, now: Option<&Stamp>) {
    let (name, stamp) = match (before, now) {
        (None, Some(now)) => ("added", now),
        (Some(_), Some(now)) => ("changed", now),
        (Some(before), None) => ("removed", before),
        (None, None) => return,
    };
    let (file, folder) = (Path::new(path), folder.display().to_string());
    let body = json!({
        "folder": folder,
        "path": path,
        "name": file.file_name().and_then(|it| it.to_str()),
        "extension": file.extension().and_then(|it| it.to_str()),
        "size": stamp.size,
        "modified_at": stamp.modified_at,
        "previous": before,
    });
    let id = format!("{}:{}", short_hash(path), pass.now.as_microsecond());
    pass.emit(name, id, pass.now, body);
    match now {
        Some(stamp) => {
            pass.remember(&key_of(path), &(path, stamp));
            pass.attach(vec![EventFile::OnDisk {
                folder,
                path: path.to_owned(),
            }]);
        }
        None => pass.forget(&key_of(path)),
    }
}

impl Feed for Folder {
    const IS_FREQUENT: bool = true;

    fn name(&self) -> String {
        self.scope.folder.display().to_string()
    }

    /// The path as it is written, so that the listing outlasts a move of the configuration.
    fn identity(&self) -> Value {
        self.config
            .path
            .resolve("".as_ref())
            .to_string_lossy()
            .into()
    }

    fn interval(&self) -> Duration {
        self.config.interval.unwrap_or(INTERVAL).get()
    }

    async fn pass(&mut self, pass: &mut Pass) -> Result<(), PollError> {
        let (started, listing) = (Instant::now(), self.scan().await?);
        let known = self.known(pass, &listing)?;
        let settled = self.settled(&known, &listing);
        if !settled.is_empty() {
            let folder = listing.folder.clone();
            let open = tokio::task::spawn_blocking(move || being_written(&folder)).await;
            let open = open.unwrap_or_default();
            // A writer may have added to its file and closed it since the first scan.
            let latest = self.scan().await?;
            for path in &settled {
                let now = listing.files.get(path);
                if !open.contains(Path::new(path)) && latest.files.get(path) == now {
                    emit(pass, &listing.folder, path, known.get(path), now);
                }
            }
        }
        pass.warning = (listing.unread.first())
            .map(|(path, cause)| format!("{path:?} in {} is left out: {cause}", self.name()));
        pass.next = Some(polling::paced(self.interval(), started.elapsed()));
        Ok(())
    }
}
