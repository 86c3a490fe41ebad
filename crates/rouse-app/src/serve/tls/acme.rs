//! A certificate by ACME. Every replica serves what the store has, and one of them renews it.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use rouse_net::backoff;
use rouse_notices::{Notice, notify};
use rouse_store::Store;
use tokio::time::sleep;

use super::{Certificates, order};
use crate::{
    config::Acme,
    ops::certificate::{self, Certificate, Failure},
};

/// The longest sleep, so that a clock that jumps or a machine that wakes up is noticed.
const LOOK_EVERY: Duration = Duration::from_secs(10 * 60);
const STORE_RETRY: Duration = Duration::from_secs(1);

const FIRST_RETRY: Duration = Duration::from_secs(60);
const LONGEST_RETRY: Duration = Duration::from_secs(60 * 60);
/// An authority that is briefly down is no news. The owner is told of this many failures in a row.
const FAILURES_TO_TELL: u32 = 3;
const TELL_EVERY: SignedDuration = SignedDuration::from_hours(24);

/// Loads the stored certificate and challenge, and follows their changes.
pub(super) async fn serve(
    acme: Acme,
    store: Store,
    served: Arc<Certificates>,
) -> anyhow::Result<()> {
    acme.own_roots()?;
    let (mut changes, mut seen) = (store.changes(), [None, None]);
    load(&acme, &store, &served, &mut seen).await?;
    tokio::spawn(async move {
        while changes.changed().await.is_ok() {
            if let Err(error) = load(&acme, &store, &served, &mut seen).await {
                tracing::warn!("cannot read the TLS certificate, and will try again: {error}");
                sleep(STORE_RETRY).await;
                changes.mark_changed();
            }
        }
    });
    Ok(())
}

async fn load(
    acme: &Acme,
    store: &Store,
    served: &Certificates,
    seen: &mut [Option<String>; 2],
) -> rouse_store::Result<()> {
    let places = [certificate::place(acme), order::challenge_place(acme)];
    let stored = store.read(move |tx| Ok([places[0].get(tx)?, places[1].get(tx)?]));
    let stored = stored.await?;
    for ((pem, seen), slot) in stored
        .iter()
        .zip(&*seen)
        .zip([&served.current, &served.challenge])
    {
        // The old certificate stays if its row has gone, as after a change of name at one replica.
        if let Some(read) = pem
            .as_deref()
            .filter(|_| pem != seen)
            .and_then(Certificate::read)
        {
            slot.store(Some(Arc::new(read.key)));
        }
    }
    *seen = stored;
    Ok(())
}

pub(super) async fn renew_for_ever(acme: Acme, store: Store, served: Arc<Certificates>) {
    loop {
        let lease = store.lease("certificate").await;
        tokio::select! {
            () = lease.lost().cancelled() => {}
            () = renew(&acme, lease.store(), &served) => {}
        }
    }
}

async fn renew(acme: &Acme, store: &Store, served: &Certificates) {
    let mut failures = 0;
    loop {
        let Ok(current) = certificate::current(store, acme).await else {
            sleep(STORE_RETRY).await;
            continue;
        };
        let now = Timestamp::now();
        if let Some(due) = current
            .as_ref()
            .map(Certificate::renewal)
            .filter(|due| *due > now)
        {
            // A failure may be left from another name or authority.
            let _ = store.write(Failure::clear).await;
            sleep(now.duration_until(due).unsigned_abs().min(LOOK_EVERY)).await;
            continue;
        }
        tracing::info!(
            "asking {} for a certificate for {}",
            acme.authority(),
            acme.name
        );
        let wait = match order::obtain(acme, store, served).await {
            Ok(pem) => {
                save(acme, store, pem).await;
                failures = 0;
                // A wrong clock could make each new certificate look due, and use up the allowance.
                retry_delay(
                    certificate::current(store, acme)
                        .await
                        .ok()
                        .flatten()
                        .as_ref(),
                    u32::MAX,
                )
            }
            Err(error) => {
                failures += 1;
                let wait = retry_delay(current.as_ref(), failures - 1);
                let cause = format!("{error:#}");
                let wait_text = rouse_config::Duration::from(wait);
                tracing::warn!(
                    "cannot get a certificate, and will try again in {wait_text}: {cause}"
                );
                let is_urgent = current.as_ref().is_none_or(|it| it.expires <= now);
                let may_tell = is_urgent || failures >= FAILURES_TO_TELL;
                report(acme, store, current.map(|it| it.expires), cause, may_tell).await;
                wait
            }
        };
        sleep(wait).await;
    }
}

/// Doubles from a minute to an hour, which stays within Let's Encrypt's limit on failed checks for
/// all but the first hour. A certificate with a short life gets shorter waits.
fn retry_delay(current: Option<&Certificate>, earlier_failures: u32) -> Duration {
    let life = current.map_or(Duration::MAX, |it| {
        it.starts.duration_until(it.expires).unsigned_abs()
    });
    let longest = (life / 30).clamp(Duration::from_secs(1), LONGEST_RETRY);
    backoff::delay(FIRST_RETRY, longest, earlier_failures)
}

/// An authority issues few certificates for one name, so this one must not be lost.
async fn save(acme: &Acme, store: &Store, pem: String) {
    loop {
        let (place, pem) = (certificate::place(acme), pem.clone());
        let saved = store.write(move |tx| place.set(tx, &pem).and_then(|()| Failure::clear(tx)));
        match saved.await {
            Ok(()) => return tracing::info!("got a new certificate for {}", acme.name),
            Err(error) => tracing::warn!("cannot store the new certificate for now: {error}"),
        }
        sleep(STORE_RETRY).await;
    }
}

/// Records a failure for `rouse status`, and sends a notice at most once a day.
async fn report(
    acme: &Acme,
    store: &Store,
    expires: Option<Timestamp>,
    cause: String,
    may_tell: bool,
) {
    let text = certificate::explain_failure(acme, expires, &cause);
    let recorded = store.write(move |tx| {
        let (now, mut told) = (Timestamp::now(), Failure::get(tx)?.and_then(|it| it.told));
        if may_tell && told.is_none_or(|told| told.duration_until(now) >= TELL_EVERY) {
            notify(tx, &Notice::new("certificate", text.clone()))?;
            told = Some(now);
        }
        Failure { text, told }.set(tx)
    });
    if let Err(error) = recorded.await {
        tracing::warn!("cannot record that no certificate was issued: {error}");
    }
}
