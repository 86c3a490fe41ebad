use std::time::Duration;

const FIRST: Duration = Duration::from_millis(250);
const LONGEST: Duration = Duration::from_secs(60);

/// Growing pauses between tries at something on this machine that keeps failing.
#[derive(Default)]
pub(crate) struct Backoff {
    last: Option<Duration>,
}

impl Backoff {
    pub(crate) async fn pause(&mut self) {
        let pause = self.last.map_or(FIRST, |last| LONGEST.min(last * 2));
        self.last = Some(pause);
        tokio::time::sleep(pause).await;
    }
}

/// Tries a call to the store until it works.
pub(crate) async fn insist<T, F>(purpose: &str, mut call: impl FnMut() -> F) -> T
where
    F: Future<Output = rouse_store::Result<T>>,
{
    let mut backoff = Backoff::default();
    loop {
        match call().await {
            Ok(value) => return value,
            Err(error) => tracing::error!("cannot {purpose}, and will try again: {error}"),
        }
        backoff.pause().await;
    }
}
