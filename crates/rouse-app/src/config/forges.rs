//! Gives the host the accounts of the sources that are GitHub or Gitea.

use std::{any::Any, collections::BTreeMap};

use rouse_gateway::sources::{gitea, github};
use rouse_host::{Forge, ForgeKind};

pub(super) fn of(gateway: &rouse_gateway::Config) -> BTreeMap<String, Forge> {
    let forges = gateway.sources.iter().filter_map(|(name, source)| {
        let settings: &dyn Any = &**source;
        let (kind, account) = match settings.downcast_ref::<github::Config>() {
            Some(github) => (ForgeKind::GitHub, github.account()?),
            None => (
                ForgeKind::Gitea,
                settings.downcast_ref::<gitea::Config>()?.account()?,
            ),
        };
        let forge = Forge {
            kind,
            api_url: account.api_url,
            token: account.token,
            interval: account.interval,
        };
        Some((name.clone(), forge))
    });
    forges.collect()
}
