//! The bare copies of repositories in `DATA/mirrors`. They are a cache, and hold no credential.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use rouse_ids::short_hash;
use tokio::{task::spawn_blocking, time::sleep};

use super::{Commit, Forge, GitError, GitFailure, Repository, git::Git};

const LOCK_POLL: Duration = Duration::from_millis(50);
const LONGEST_OUTPUT: u64 = 1 << 20;

/// The folder that holds all mirrors. Beside each is its lock file, whose date is its last use.
#[derive(Clone, Default)]
pub(crate) struct Mirrors(PathBuf);

/// One repository's mirror. While this lives, nobody else changes it.
pub(crate) struct Mirror<'a> {
    forge: &'a Forge,
    url: String,
    folder: PathBuf,
    lock: File,
}

impl Mirrors {
    pub(crate) fn new(data_dir: &Path) -> Self {
        Self(data_dir.join("mirrors"))
    }

    /// Waits for the mirror of `repository`, and brings its branches and tags up to date.
    pub(crate) async fn fetch<'a>(
        &self,
        forge: &'a Forge,
        repository: &Repository,
    ) -> Result<Mirror<'a>, GitError> {
        let url = forge.git_url(repository);
        let folder = self.0.join(short_hash(url.to_lowercase()));
        let lock = loop {
            let path = folder.clone();
            let attempt = async { spawn_blocking(move || open(&path)).await? };
            match attempt
                .await
                .map_err(|error| cannot_write(&folder, &error))?
            {
                Some(lock) => break lock,
                None => sleep(LOCK_POLL).await,
            }
        };
        let mirror = Mirror {
            forge,
            url,
            folder,
            lock,
        };
        mirror
            .run(&["init", "--quiet", "--bare", "--template="])
            .await?;
        let refs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];
        let fetch = ["fetch", "--quiet", "--prune", &mirror.url, refs[0], refs[1]];
        mirror.git(&fetch, true).text().await?;
        Ok(mirror)
    }

    /// Removes the mirrors that have not been used for `age`. Returns whether none is left.
    pub(crate) async fn prune(&self, age: Duration) -> bool {
        let root = self.0.clone();
        let prune = move || {
            let mut is_empty = true;
            for entry in fs::read_dir(root).into_iter().flatten().flatten() {
                let folder = entry.path();
                if folder.is_dir()
                    && let Ok(lock) = File::open(folder.with_extension("lock"))
                    && lock.try_lock().is_ok()
                    && let Ok(used) = lock.metadata().and_then(|it| it.modified())
                    && used.elapsed().is_ok_and(|unused| unused > age)
                    && let Err(error) = fs::remove_dir_all(&folder)
                {
                    tracing::warn!("cannot remove {}: {error}", folder.display());
                }
                is_empty &= !folder.is_dir();
            }
            is_empty
        };
        spawn_blocking(prune).await.unwrap_or_default()
    }
}

/// Locks a mirror and makes its folder. `None` if it is in use.
fn open(folder: &Path) -> io::Result<Option<File>> {
    let make = || DirBuilder::new().recursive(true).mode(0o700).create(folder);
    make()?;
    let mut options = File::options();
    let lock =
        (options.read(true).append(true).create(true)).open(folder.with_extension("lock"))?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Ok(None),
        Err(TryLockError::Error(error)) => return Err(error),
    }
    lock.set_modified(SystemTime::now())?;
    // It may have been pruned before the lock was taken.
    make()?;
    remove_stale_locks(folder)?;
    // Git does not sync this file, and `git init` does not mend one that a power cut has emptied.
    let head = folder.join("HEAD");
    if fs::metadata(&head).is_ok_and(|it| it.len() == 0) {
        fs::remove_file(head)?;
    }
    Ok(Some(lock))
}

/// A git that was killed leaves lock files, which would stop every later one.
fn remove_stale_locks(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() && !path.ends_with("objects") {
            remove_stale_locks(&path)?;
        } else if path.extension().is_some_and(|it| it == "lock") {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

fn cannot_write(folder: &Path, error: &io::Error) -> GitError {
    GitFailure::Outage.because(format!("cannot write in {}: {error}", folder.display()))
}

impl Git<'_> {
    async fn text(&self) -> Result<String, GitError> {
        let too_long = || GitFailure::Rejected.because("git printed more than 1 MiB");
        let output = self.text_within(LONGEST_OUTPUT).await?;
        Ok(output.ok_or_else(too_long)?.trim().into())
    }

    async fn text_within(&self, most: u64) -> Result<Option<String>, GitError> {
        let output = self.output(most).await?;
        Ok(output.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }
}

impl Mirror<'_> {
    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    fn git<'a>(&'a self, args: &'a [&'a str], is_remote: bool) -> Git<'a> {
        Git {
            forge: self.forge,
            folder: &self.folder,
            lock: &self.lock,
            args,
            is_remote,
        }
    }

    async fn run(&self, args: &[&str]) -> Result<String, GitError> {
        self.git(args, false).text().await
    }

    /// Runs a command whose failure means "no".
    async fn ask(&self, args: &[&str]) -> Result<Option<String>, GitError> {
        match self.run(args).await {
            Err(error) if error.failure == GitFailure::Rejected => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// The commit of a full name, such as `refs/heads/main`, if that exists.
    pub(crate) async fn resolve(&self, name: &str) -> Result<Option<Commit>, GitError> {
        // This takes only exact names, so that one from an event cannot be an expression.
        let Some(id) = self.ask(&["show-ref", "--verify", "--hash", name]).await? else {
            return Ok(None);
        };
        self.peel(&id).await
    }

    pub(crate) async fn branch(&self, name: &str) -> Result<Option<Commit>, GitError> {
        self.resolve(&format!("refs/heads/{name}")).await
    }

    async fn peel(&self, id: &str) -> Result<Option<Commit>, GitError> {
        let commit = format!("{id}^{{commit}}");
        let found = self.ask(&["rev-parse", "--verify", &commit]).await?;
        Ok(found.and_then(|id| Commit::parse(&id)))
    }

    /// `None` for an empty repository.
    pub(crate) async fn default_branch(&self) -> Result<Option<String>, GitError> {
        let args = ["ls-remote", "--symref", &self.url, "HEAD"];
        let listed = self.git(&args, true).text().await?;
        let name = listed.strip_prefix("ref: refs/heads/");
        Ok(name.and_then(|it| it.split('\t').next()).map(Into::into))
    }

    /// Fetches a commit that may be on no branch, such as one of a fork's pull request.
    pub(crate) async fn require(&self, commit: &Commit) -> Result<(), GitError> {
        if self.peel(commit.as_str()).await?.is_none() {
            let fetch = ["fetch", "--quiet", &self.url, commit.as_str()];
            self.git(&fetch, true).text().await?;
        }
        Ok(())
    }

    /// Whether `ancestor` is in the history of `commit`. A commit that the mirror lacks is in none.
    pub(crate) async fn contains(
        &self,
        commit: &Commit,
        ancestor: &Commit,
    ) -> Result<bool, GitError> {
        let args = [
            "merge-base",
            "--is-ancestor",
            ancestor.as_str(),
            commit.as_str(),
        ];
        Ok(self.ask(&args).await?.is_some())
    }

    pub(crate) async fn merge_base(
        &self,
        one: &Commit,
        other: &Commit,
    ) -> Result<Option<Commit>, GitError> {
        let found = self
            .ask(&["merge-base", one.as_str(), other.as_str()])
            .await?;
        Ok(found.and_then(|id| Commit::parse(&id)))
    }

    /// Adds the objects of a bundle. No name in the mirror changes.
    pub(crate) async fn unbundle(&self, bundle: Vec<u8>) -> Result<(), GitError> {
        const FILE: &str = "incoming.bundle";
        let path = self.folder.join(FILE);
        let written = async { spawn_blocking(move || fs::write(path, bundle)).await? };
        (written.await).map_err(|error| cannot_write(&self.folder, &error))?;
        let outcome = self.run(&["bundle", "unbundle", FILE]).await;
        let path = self.folder.join(FILE);
        let _ = spawn_blocking(move || fs::remove_file(path)).await;
        outcome.map(drop)
    }

    /// The difference between two commits in git's `format`, or `None` if that exceeds `most` bytes.
    pub(crate) async fn diff(
        &self,
        format: &[&str],
        [from, to]: [&Commit; 2],
        most: u64,
    ) -> Result<Option<String>, GitError> {
        let command = ["diff-tree", "-r", "--no-ext-diff", "--no-textconv"];
        let args = [&command, format, &[from.as_str(), to.as_str()]].concat();
        self.git(&args, false).text_within(most).await
    }

    /// The messages and added lines of the commits that a push of `commit` would bring to the forge,
    /// or `None` if their patches exceed `most` bytes.
    pub(crate) async fn unpushed_text(
        &self,
        commit: &Commit,
        most: u64,
    ) -> Result<Option<String>, GitError> {
        let command = ["log", "--format=%w(0,1,1)%B", "--cc", "--unified=0"];
        let format = ["--text", "--irreversible-delete", "--no-textconv"];
        let commits = [commit.as_str(), "--not", "--branches", "--tags"];
        let args = [command.as_slice(), &format, &commits].concat();
        let log = self.git(&args, false).text_within(most).await?;
        Ok(log.map(|log| {
            let lines = log.split_inclusive('\n');
            String::from_iter(lines.filter_map(|line| line.strip_prefix(['+', ' '])))
        }))
    }

    /// Makes a merge commit. `None` if the two conflict.
    pub(crate) async fn merge(
        &self,
        first: &Commit,
        second: &Commit,
    ) -> Result<Option<Commit>, GitError> {
        let (first, second) = (first.as_str(), second.as_str());
        let Some(tree) = self
            .ask(&["merge-tree", "--write-tree", first, second])
            .await?
        else {
            return Ok(None);
        };
        let message = "Merge the agent's changes";
        let commit = [
            "commit-tree",
            "-p",
            first,
            "-p",
            second,
            "-m",
            message,
            &tree,
        ];
        Ok(Commit::parse(&self.run(&commit).await?))
    }

    /// Moves a branch on the forge forward to `commit`. It fails if that would drop a commit.
    pub(crate) async fn push(&self, commit: &Commit, branch: &str) -> Result<(), GitError> {
        let update = format!("{commit}:refs/heads/{branch}");
        let push = ["push", "--quiet", &self.url, &update];
        self.git(&push, true).text().await.map(drop)
    }
}
