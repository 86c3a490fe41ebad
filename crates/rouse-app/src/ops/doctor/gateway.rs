//! Sources, tokens and subscribers.

use futures_util::future::{OptionFuture, join_all};
use jiff::{SignedDuration, Timestamp};
use rouse_auth::{
    oauth::{Trust, Verifier},
    tokens::TokenStore,
};
use rouse_connect::Pool;
use rouse_gateway::{
    Source,
    diagnostics::{self, Diagnostic, Outcome},
    polling::{self, POLL_FAILED, POLL_INCOMPLETE, SourceHealth},
};
use rouse_server::internal::admin;
use rouse_store::Store;
use url::Url;

use super::{Finding, Severity, reach::Prober};
use crate::config::{Config, LiveConfig};

pub(super) async fn check(
    config: &Config,
    live: &LiveConfig,
    store: &Store,
    pool: &Pool,
    prober: &Prober,
) -> anyhow::Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let polled = polling::health(store).await?;
    let sources = &config.gateway.sources;
    let probes = sources
        .values()
        .map(|it| OptionFuture::from(it.health_check(pool)));
    for ((name, source), tried) in sources.iter().zip(join_all(probes).await) {
        let health = polled.iter().find(|health| health.source == *name);
        findings.push(match check_health(name, tried, health) {
            Some(trouble) => trouble,
            None => check_source(config, live, store, name, source).await?,
        });
    }
    let mut faults = diagnostics::recent(store).await?;
    faults.retain(|fault| ![POLL_FAILED, POLL_INCOMPLETE].contains(&&*fault.cause));
    findings.extend(faults.iter().filter_map(|fault| check_fault(config, fault)));
    if let Some(oauth) = &config.gateway.oauth
        && let Some(trust) = oauth.trust(config.public_url.as_ref())?
    {
        let checked = check_issuer(trust.issuer.parse().ok(), trust, prober).await;
        let seen = checked.map(|()| "the issuer answers, and its tokens can be checked".into());
        let seen = seen.map_err(|fault| format!("{fault}; check [oauth]"));
        findings.push(Severity::of("oauth", seen));
    }
    findings.extend(check_tokens(live, store).await?);
    findings.extend(check_subscriptions(store).await?);
    Ok(findings)
}

async fn check_source(
    config: &Config,
    live: &LiveConfig,
    store: &Store,
    name: &str,
    source: &Source,
) -> anyhow::Result<Finding> {
    let subject = format!("source {name}");
    let types = live.catalog.names_from(name);
    if types.is_empty() {
        let detail =
            format!("it has no event types; add an [events] table with `source = {name:?}`");
        return Ok(Severity::Warn.on(subject, detail));
    }
    if let Some(latest) = admin::last_stored(store, Some(types)).await? {
        return Ok(Severity::Ok.on(subject, format!("its last event came at {latest:.0}")));
    }
    if let Some(activity) = source.activity() {
        return Ok(Severity::Ok.on(subject, format!("it {activity}, and has had no event yet")));
    }
    let fix = source.hint_when_silent(name, config.public_url.as_ref());
    Ok(Severity::Warn.on(subject, format!("the log has no event from it; {fix}")))
}

/// `tried` is the result of a probe just now. `None` if that and the last polls went well.
fn check_health(
    name: &str,
    tried: Option<Result<Option<String>, String>>,
    health: Option<&SourceHealth>,
) -> Option<Finding> {
    let outage = health.and_then(|it| it.failing_since.zip(it.last_error.as_ref()));
    let (subject, earlier) = (format!("source {name}"), || health?.warning.clone());
    Some(match (tried.transpose(), outage) {
        (Err(error), None) => {
            Severity::Fail.on(subject, format!("it fails when it is tried: {error}"))
        }
        (Err(error), Some((since, _))) => Severity::Fail.on(
            subject,
            format!("polling has failed since {since:.0}: {error}"),
        ),
        (Ok(_), Some((since, error))) => {
            let failed = format!("the passes of `rouse up` have failed since {since:.0}: {error}");
            Severity::Warn.on(subject, format!("it answers now, but {failed}"))
        }
        (Ok(warning), None) => Severity::Warn.on(subject, warning.flatten().or_else(earlier)?),
    })
}

/// Reports a diagnostic of the last day, unless its source has since been removed.
fn check_fault(config: &Config, fault: &Diagnostic) -> Option<Finding> {
    if fault.last_at < Timestamp::now() - SignedDuration::from_hours(24) {
        return None;
    }
    let subject = match (&fault.source, &fault.route) {
        (Some(source), _) if config.gateway.sources.contains_key(source) => {
            format!("source {source}")
        }
        (None, Some(route)) => format!("/{route}"),
        _ => return None,
    };
    let (verdict, what) = match fault.outcome {
        Outcome::Refused => (Severity::Warn, "refused"),
        Outcome::Dropped => (Severity::Warn, "made no event"),
        Outcome::Trimmed => (Severity::Warn, "did not fit"),
        Outcome::Unassigned => (Severity::Warn, "reached no customer"),
        Outcome::Undeclared => (Severity::Ok, "ignored"),
        Outcome::Failing => (Severity::Warn, "failed"),
    };
    let (count, last_at, message) = (fault.count, fault.last_at, &fault.message);
    let event = (fault.event.as_ref()).map_or(String::new(), |name| format!("{name} "));
    let times = match count {
        1 => format!("at {last_at:.0}"),
        _ => format!("{count} times, last at {last_at:.0}"),
    };
    Some(verdict.on(subject, format!("{event}{what} {times}: {message}")))
}

pub(super) async fn check_appwrite(config: &Config, prober: &Prober) -> Option<Finding> {
    let appwrite = config.appwrite.as_ref()?;
    let table = &appwrite.table;
    let (url, trust) = (table.endpoint.url(), table.trust(&appwrite.public_url));
    let fix = "check `appwrite.endpoint`. A self-hosted Appwrite with no OAuth server needs a \
               source of kind \"appwrite\" instead";
    let checked = match check_issuer(Some(url.clone()), trust, prober).await {
        Ok(()) => Ok("Appwrite's login answers, and its tokens can be checked".into()),
        Err(fault) => Err(format!("{fault}; {fix}")),
    };
    Some(Severity::of("appwrite", checked))
}

/// `url` is fetched only to compare clocks, since the times in tokens depend on the issuer's.
async fn check_issuer(url: Option<Url>, trust: Trust, prober: &Prober) -> Result<(), String> {
    if let Some(url) = url {
        let _ = prober.get(&url).await;
    }
    let checked = async { Verifier::new(trust)?.check().await };
    checked.await.map_err(|fault| fault.to_string())
}

async fn check_tokens(live: &LiveConfig, store: &Store) -> anyhow::Result<Vec<Finding>> {
    let configured = live.gateway.tokens.iter();
    let configured = configured.map(|(name, token)| (name.clone(), token.rights()));
    let stored = TokenStore(store.clone()).list().await?;
    let stored = stored.into_iter().map(|token| (token.name, token.rights));
    let all = Vec::from_iter(configured.chain(stored));
    let (mut findings, mut reported) = (Vec::new(), Vec::new());
    let mut scopes = live.gateway.oauth.iter().flat_map(|it| it.rights());
    if live.gateway.front.is_some()
        && !all.iter().any(|(_, rights)| rights.reaches_front())
        && !scopes.any(|(_, rights)| rights.reaches_front())
    {
        let detail = r#"no client sees this server; give a token or a scope its tools, as in `tools = ["get_*"]`"#;
        findings.push(Severity::Warn.on("front", detail));
    }
    // A gateway for customers may have thousands of tokens with the same rights.
    for (name, rights) in all.iter().take(100) {
        for warning in live.catalog.warnings(rights) {
            if !reported.contains(&warning) {
                let detail = format!("{warning}; correct the token, or declare the type");
                findings.push(Severity::Warn.on(format!("token {name}"), detail));
                reported.push(warning);
            }
        }
    }
    Ok(findings)
}

async fn check_subscriptions(store: &Store) -> anyhow::Result<Option<Finding>> {
    let counts = store.read(|tx| {
        let total = admin::subscription_totals(tx, Timestamp::now())?.total;
        Ok((
            total,
            admin::subscriptions_in_trouble(tx, Timestamp::now())?,
        ))
    });
    let ((count, troubled), advice) = (counts.await?, "see `rouse subscription list`");
    let (verdict, detail) = match troubled {
        _ if count == 0 => return Ok(None),
        0 => (Severity::Ok, format!("{count}, none failing")),
        some => (
            Severity::Warn,
            format!("{some} of {count} are failing or have given-up events; {advice}"),
        ),
    };
    Ok(Some(verdict.on("subscriptions", detail)))
}
