//! Finds what is wrong, and says how to fix it. It sends no event and no message, runs no agent,
//! and contacts only what the configuration names.

mod clock;
mod connections;
mod gateway;
mod host;
mod public;
mod reach;
mod store;

use futures_util::future::OptionFuture;
use rouse_client::Connection;
use rouse_connect::Pool;
use rouse_gateway::Gateway;
use serde::Serialize;

use self::reach::Prober;
use crate::{config::Config, store::ConfigRecord};

/// The result of one check.
#[derive(Serialize)]
pub struct Finding {
    pub subject: String,
    pub verdict: Severity,
    /// What was seen and, unless that is all right, what to do.
    pub detail: String,
}

/// How bad a [`Finding`] is.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    Warn,
    Fail,
}

impl Severity {
    fn on(self, subject: impl Into<String>, detail: impl Into<String>) -> Finding {
        Finding {
            subject: subject.into(),
            verdict: self,
            detail: detail.into(),
        }
    }

    fn of(subject: impl Into<String>, outcome: Result<String, String>) -> Finding {
        match outcome {
            Ok(seen) => Self::Ok.on(subject, seen),
            Err(fault) => Self::Fail.on(subject, fault),
        }
    }
}

/// Turns an error that prevented the checks into one failed finding about `subject`.
fn or_failure(subject: &str, findings: anyhow::Result<Vec<Finding>>) -> Vec<Finding> {
    findings.unwrap_or_else(|error| vec![Severity::Fail.on(subject, format!("{error:#}"))])
}

pub async fn run(mut config: Config) -> anyhow::Result<Vec<Finding>> {
    // A file beside the recorded configuration is a draft edit, not a second set-up.
    let owner = ConfigRecord::read(&config.storage.data_dir);
    if owner.is_some_and(|owner| owner.path.parent() == Some(&config.storage.base_dir)) {
        config.storage.is_default = false;
    }
    let prober = Prober::default();
    let mut findings = vec![match &config.path {
        Some(path) => Severity::Ok.on("configuration", path.display().to_string()),
        None => Severity::Warn.on("configuration", "there is none; `rouse init` writes one"),
    }];
    let (store, finding) = match config.storage.is_stateless {
        true => (
            None,
            Severity::Ok.on("store", "[appwrite] alone needs none"),
        ),
        false => store::check(&config).await,
    };
    findings.push(finding);
    let store = store.as_ref();
    let (pool, unusable) = match store {
        Some(store) => connections::check(&mut config, store).await?,
        None => (Pool::new(config.storage.base_dir.clone()), Vec::new()),
    };
    // A destination or a source may call the tools of `local`. A faulty store has its own finding.
    if let Some(store) = store.cloned()
        && let Ok(local) = Gateway::reader(&config.gateway, config.settings.clone(), store).await
    {
        pool.set_local(Connection::in_process(local));
    }
    let live = config.live()?;
    pool.replace(&config.host.servers)?;
    let (reach, gateway, host) = tokio::join!(
        reach::check(&config, store, &prober),
        OptionFuture::from(store.map(|it| gateway::check(&config, &live, it, &pool, &prober))),
        host::check(&config, &live, store, &pool, &prober),
    );
    pool.close().await;
    let gateway = gateway.map_or(Vec::new(), |it| or_failure("gateway", it));
    let host = or_failure("host", host);
    findings.extend([reach, gateway, unusable, host].into_iter().flatten());
    if let Some(store) = store {
        findings.extend(or_failure("log", store::check_log(&config, store).await));
    }
    findings.extend(gateway::check_appwrite(&config, &prober).await);
    findings.push(clock::check(store, &prober.skews()).await);
    Ok(findings)
}
