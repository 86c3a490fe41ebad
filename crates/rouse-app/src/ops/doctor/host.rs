//! Servers, agents, destinations and triggers.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use rouse_client::{ErrorKind, EventDescriptor};
use rouse_connect::{LOCAL, Pool};
use rouse_host::{
    Alert, Runs,
    triggers::registry::{self, Entry, State},
};
use rouse_store::Store;
use url::Url;

use super::{Finding, Severity, reach::Prober};
use crate::{
    config::{Config, LiveConfig},
    ops::{counted, triggers::unknown_followed},
};

/// The event types of each server that answered.
type Offers = BTreeMap<String, Vec<EventDescriptor>>;

pub(super) async fn check(
    config: &Config,
    live: &LiveConfig,
    store: Option<&Store>,
    pool: &Pool,
    prober: &Prober,
) -> anyhow::Result<Vec<Finding>> {
    let (mut findings, mut names) = (Vec::new(), pool.names());
    let mut offers = Offers::from([(LOCAL.into(), live.descriptors())]);
    names.retain(|name| name != LOCAL);
    let answers = join_all(names.iter().map(|name| ask(pool, name))).await;
    for (name, outcome) in names.iter().zip(answers) {
        let seen = outcome.map(|(tools, events)| {
            let seen = format!("{tools} tools, {} event types", events.len());
            offers.insert(name.clone(), events);
            seen
        });
        let seen = seen.map_err(|fault| match config.host.servers.contains_key(name) {
            true => format!("{fault}; check [servers.{name}]"),
            false => format!("{fault}; see `rouse connect list`"),
        });
        findings.push(Severity::of(format!("server {name}"), seen));
    }

    if (config.host.agents.values()).any(|it| it.is_program() && !it.runs_as_owner()) {
        findings.push(check_sandbox());
    }
    let agents = config.host.agents.iter().map(async |(name, agent)| {
        let outcome = agent.health(name, &config.storage.base_dir);
        let seen = probe(outcome, prober, "its program is there; it was not run").await;
        let subject = format!("agent {name}");
        match seen {
            Ok(seen) if agent.runs_as_owner() => Severity::Warn.on(
                subject,
                format!("{seen}; with `sandbox = false` it runs as you"),
            ),
            seen => Severity::of(subject, seen),
        }
    });
    let destinations = config.host.destinations.iter().map(async |(name, it)| {
        if let Some(store) = store
            && let Some(seen) = rouse_host::chat::diagnose(it, store).await
        {
            return Severity::of(format!("destination {name}"), seen);
        }
        let outcome = it.health(&config.storage.base_dir, pool).await;
        let seen = probe(outcome, prober, "ready; nothing was sent").await;
        Severity::of(format!("destination {name}"), seen)
    });
    let (agents, destinations) = tokio::join!(join_all(agents), join_all(destinations));
    findings.extend(agents.into_iter().chain(destinations));

    if let Some(store) = store {
        findings.extend(check_outbox(store).await?);
        let configured = config.host.triggers.clone();
        let triggers = store.read(|tx| registry::list_with(tx, configured)).await?;
        let alerts = Runs::open(store.clone()).await?.alerts(None).await?;
        let check = |it: &Entry| match unknown_followed(&it.name, &it.terms, &triggers) {
            Some(problem) => Severity::Fail.on(format!("trigger {}", it.name), problem),
            None => check_trigger(it, config, &offers, &alerts),
        };
        findings.extend(triggers.iter().map(check));
    }
    Ok(findings)
}

fn check_sandbox() -> Finding {
    let (severity, detail) = match rouse_agents::sandbox_health() {
        Ok(it) => {
            let held = "files, other processes and ports outside it are closed";
            let drawback = it.drawback.map(|text| format!(". {text}"));
            let drawback = drawback.unwrap_or_default();
            (
                Severity::Ok,
                format!("tried, by {}: {held}{drawback}", it.mechanism),
            )
        }
        // An agent that this keeps from running fails its own check.
        Err(cause) => (Severity::Warn, cause),
    };
    severity.on("sandbox", detail)
}

/// How many tools a server has, and its event types.
async fn ask(pool: &Pool, name: &str) -> Result<(usize, Vec<EventDescriptor>), String> {
    let tools = pool.tools(name).await.map_err(|error| error.to_string())?;
    let Ok(connection) = pool.events(name) else {
        return Ok((tools.len(), Vec::new()));
    };
    match connection.list().await {
        Ok(events) => Ok((tools.len(), events)),
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok((tools.len(), Vec::new())),
        Err(error) => Err(pool.explain(name, &error)),
    }
}

async fn probe(
    outcome: Result<Option<Url>, String>,
    prober: &Prober,
    if_local: &str,
) -> Result<String, String> {
    let Some(origin) = outcome? else {
        return Ok(if_local.to_owned());
    };
    let answered = prober.get(&origin).await;
    let fix = "check its `url`, and that the service is running";
    answered.map_err(|fault| format!("{fault}; {fix}"))?;
    let host = origin.host_str().unwrap_or_default();
    Ok(format!("{host} answers; its credentials were not tried"))
}

async fn check_outbox(store: &Store) -> anyhow::Result<Vec<Finding>> {
    let mut stuck = BTreeMap::<_, (usize, String)>::new();
    let deliveries = store.read(|tx| rouse_host::deliveries(tx, u32::MAX));
    for delivery in deliveries.await? {
        if let Some(error) = delivery.error {
            stuck.entry(delivery.destination).or_insert((0, error)).0 += 1;
        }
    }
    let findings = stuck.into_iter().map(|(name, (count, error))| {
        let detail = format!("{count} not delivered ({error}); see `rouse delivery list`");
        Severity::Fail.on(format!("destination {name}"), detail)
    });
    Ok(findings.collect())
}

fn check_trigger(entry: &Entry, config: &Config, offers: &Offers, alerts: &[Alert]) -> Finding {
    let Entry { name, terms, .. } = entry;
    let subject = format!("trigger {name}");
    let offered = offers.get(&terms.server);
    let fits = terms.check(name, &config.host).and_then(|()| {
        offered.map_or(Ok(()), |offered| {
            terms.check_offer(name, offered, config.public_url.is_some())
        })
    });
    let reason = entry.reason.as_deref().unwrap_or_default();
    let alert = alerts.iter().find(|alert| alert.trigger == *name);
    let resume = format!("`rouse trigger resume {name}`");
    let warning = match (fits, entry.state, alert, &entry.fault) {
        (Err(problem), ..) => return Severity::Fail.on(subject, problem.to_string()),
        (_, State::Ended, ..) => {
            let detail = format!("it has ended ({reason}); fix that, then {resume}");
            return Severity::Fail.on(subject, detail);
        }
        (_, State::Paused, ..) => format!("it is paused ({reason}); {resume}"),
        (_, _, Some(alert), _) => alert.text.clone(),
        (_, _, _, Some(fault)) => format!("no events for now, still trying: {fault}"),
        _ if offered.is_none() => format!("its server {} did not answer", terms.server),
        _ => {
            let (taken, waiting) = (counted(entry.accepted, "event"), entry.waiting);
            return Severity::Ok.on(subject, format!("on; {taken} taken in, {waiting} waiting"));
        }
    };
    Severity::Warn.on(subject, warning)
}
