//! Making, listing and revoking tokens of every kind.

use std::net::Ipv4Addr;

use jiff::Timestamp;
pub use rouse_auth::tokens::{Rights, TokenError};
use rouse_auth::{route_url, secret_url, tokens::revoke_agent};
use rouse_connect::LOCAL;
use rouse_host::approvals;
pub use rouse_server::Dialect;
use rouse_server::Principal;
use rouse_store::{Tx, now_millis};
use serde::{Serialize, Serializer};
use url::Url;

use super::App;
use crate::{
    config::reachable,
    error::{ErrorKind, Result},
};

const NO_PUBLIC_URL: &str = "only this machine can use this URL. ChatGPT needs a public address: \
    set `public_url`, and put that address before /mcp.";

/// A token without its secret.
pub struct TokenSummary {
    pub name: String,
    /// `None` if it is in the configuration.
    pub created: Option<Timestamp>,
    /// An agent token works only at `/agent`, so it has no rights.
    pub agent: bool,
    pub rights: Rights,
    /// The servers that an agent token has been granted.
    pub servers: Vec<String>,
}

/// A new token, with its secret, which cannot be read again later.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CreatedToken {
    pub name: String,
    pub secret: String,
    /// The URL at which the token is used.
    pub url: String,
    /// Whether `url` contains the secret.
    pub in_url: bool,
    #[serde(rename = "doubts")]
    pub warnings: Vec<String>,
}

impl Serialize for TokenSummary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let shown = serde_json::json!({
            "name": self.name,
            "origin": if self.created.is_some() { "store" } else { "configuration" },
            "created": self.created,
            "agent": self.agent,
            "servers": self.servers,
            "publish": self.rights.publish,
            "subscribe": self.rights.subscribe,
            "arguments": self.rights.arguments,
            "dialect": self.rights.dialect,
            "admin": self.rights.admin,
            "url": self.rights.url,
            "tools": self.rights.tools,
            "resources": self.rights.may_read_resources(),
            "prompts": self.rights.may_get_prompts(),
            "grant": self.rights.grant,
        });
        shown.serialize(serializer)
    }
}

impl App {
    /// Lists the configured tokens, then the stored ones, then the agent tokens.
    pub async fn tokens(&self) -> Result<Vec<TokenSummary>> {
        let token = |name, created, rights| TokenSummary {
            name,
            created,
            agent: false,
            rights,
            servers: Vec::new(),
        };
        let live = self.live();
        let configured = live.gateway.tokens.iter();
        let configured = configured.map(|(name, it)| token(name.clone(), None, it.rights()));
        let stored = self.token_store.list().await?.into_iter();
        let stored = stored.map(|it| token(it.name, Some(it.created), it.rights));
        let mut all = Vec::from_iter(configured.chain(stored));
        for (name, created) in self.token_store.agents().await? {
            all.push(TokenSummary {
                agent: true,
                servers: Vec::from_iter(self.connections.granted(&name).await?),
                ..token(name, Some(created), Rights::default())
            });
        }
        Ok(all)
    }

    /// Makes a token for `/mcp` and `/publish`. `admin` is the caller, or `None` for the owner.
    pub async fn create_token(
        &self,
        name: &str,
        mut rights: Rights,
        admin: Option<&Principal>,
    ) -> Result<CreatedToken> {
        for pattern in rights
            .publish
            .iter_mut()
            .chain(&mut rights.subscribe)
            .chain(&mut rights.tools)
        {
            *pattern = pattern.trim().to_owned();
        }
        admin.map_or(Ok(()), |admin| rights.check_mintable(admin))?;
        let (live, base) = (self.live(), self.gateway_url()?);
        let mut warnings = live.catalog.warnings(&rights);
        if rights.reaches_front() && live.gateway.front.is_none() {
            warnings.push(
                "the configuration has no [front], so there is no server whose tools it could use"
                    .into(),
            );
        }
        if rights.url && self.config.public_url.is_none() {
            // An admin's customers are never on this machine.
            if admin.is_some() {
                let rule = "a token in a URL needs `public_url` in Rouse's configuration";
                return Err(TokenError::Invalid(rule.into()).into());
            }
            warnings.push(NO_PUBLIC_URL.into());
        }
        let is_configured = live.gateway.tokens.contains_key(name);
        let most = admin.map(|_| self.config.gateway_limits.tokens);
        let create = self.token_store.create(name, &rights, is_configured, most);
        let secret = create.await?;
        Ok(CreatedToken {
            url: match rights.url {
                true => secret_url(&base, &secret),
                false if !rights.reaches_mcp() => route_url(&base, "/publish"),
                false => route_url(&base, "/mcp"),
            },
            name: name.into(),
            secret,
            in_url: rights.url,
            warnings,
        })
    }

    /// Makes a token for `/agent`, which sees `servers` beside `local`.
    pub async fn create_agent_token(&self, name: &str, servers: &[String]) -> Result<CreatedToken> {
        let servers = self.server_names(servers).await?;
        let is_configured = self.live().gateway.tokens.contains_key(name);
        let secret = self.token_store.create_agent(name, is_configured).await?;
        // An earlier token of this name may have had a card open when it was revoked.
        self.connections.revoke(name, None).await?;
        for server in &servers {
            self.connections.grant(name, server).await?;
        }
        let lacks_servers = servers.is_empty() && !self.connections.list().await?.is_empty();
        let hint =
            format!("It sees no server but `local`; `rouse token grant {name} SERVER` adds one.");
        Ok(CreatedToken {
            name: name.into(),
            secret,
            url: format!("http://{}/agent", reachable(self.config.console)),
            in_url: false,
            warnings: Vec::from_iter(lacks_servers.then_some(hint)),
        })
    }

    /// Revokes a stored token of either kind, with its grants. It fails if the configuration has a
    /// token of that name, since that one still works. An `admin` revokes only pinned tokens.
    pub async fn revoke_token(&self, name: &str, admin: Option<&Principal>) -> Result<()> {
        if admin.is_some() {
            return Ok(self.token_store.revoke(name, true).await?);
        }
        let is_configured = self.live().gateway.tokens.contains_key(name);
        let key = name.to_owned();
        let was_for_agent = self.store.write(move |tx| end_agent(tx, &key)).await?;
        self.connections.revoke(name, None).await?;
        match self.token_store.revoke(name, false).await {
            Ok(()) | Err(TokenError::Unknown(_)) if is_configured => Err(ErrorKind::Conflict
                .because(format!(
                    "the configuration has a token named {name:?}, which still works: remove \
                 [tokens.{name}] or change its secret"
                ))),
            Err(TokenError::Unknown(_)) if was_for_agent => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    /// Grants servers to an agent token, and returns their canonical names.
    pub async fn grant_servers(&self, token: &str, servers: &[String]) -> Result<Vec<String>> {
        self.require_agent_token(token).await?;
        let servers = self.server_names(servers).await?;
        for server in &servers {
            self.connections.grant(token, server).await?;
        }
        Ok(servers)
    }

    /// Takes servers from an agent token, and returns their canonical names.
    pub async fn revoke_servers(&self, token: &str, servers: &[String]) -> Result<Vec<String>> {
        self.require_agent_token(token).await?;
        let granted = Vec::from_iter(self.connections.granted(token).await?);
        let servers = find_each(servers.iter().map(|it| it.trim()), &granted, |server| {
            format!("{token} has no grant of {server:?}; see `rouse token list`")
        })?;
        for server in &servers {
            self.connections.revoke(token, Some(server)).await?;
        }
        Ok(servers)
    }

    /// The servers' canonical names, or an error if one is unknown. `local` needs no grant.
    async fn server_names(&self, servers: &[String]) -> Result<Vec<String>> {
        let known = Vec::from_iter(self.connections.list().await?.into_iter().map(|it| it.name));
        let wanted = servers.iter().map(|it| it.trim()).filter(|it| *it != LOCAL);
        find_each(wanted, &known, |server| {
            format!(
                "there is no server {server:?}; `rouse connect list` shows those that there are"
            )
        })
    }

    async fn require_agent_token(&self, token: &str) -> Result<()> {
        match (self.token_store.agents().await?.iter()).any(|(name, _)| name == token) {
            true => Ok(()),
            false => Err(ErrorKind::Invalid.because(format!(
                "there is no agent's token {token:?}; `rouse token create NAME --agent` makes one"
            ))),
        }
    }

    /// `public_url`, or else where this machine reaches `listen`.
    fn gateway_url(&self) -> Result<Url> {
        let (scheme, listen) = (self.config.scheme(), reachable(self.config.listen));
        let url = match &self.config.public_url {
            Some(url) => return Ok(url.clone()),
            None if listen.ip() == Ipv4Addr::LOCALHOST => {
                format!("{scheme}://localhost:{}", listen.port())
            }
            None => format!("{scheme}://{listen}"),
        };
        Url::parse(&url).map_err(|error| ErrorKind::Conflict.because(format!("`listen`: {error}")))
    }
}

/// Revokes an agent token and withdraws its requests. Returns whether the token existed.
fn end_agent(tx: &Tx<'_>, name: &str) -> rouse_store::Result<bool> {
    let (was_there, now) = (revoke_agent(tx, name)?, now_millis());
    for approvals::ApprovalRequest { proposal, .. } in approvals::pending(tx, now)? {
        if was_there && proposal.asked_by == name {
            approvals::withdraw(tx, now, &proposal.trigger, "its token was revoked")?;
        }
    }
    Ok(was_there)
}

/// Finds each name in `known`: exactly, or else ignoring case.
fn find_each<'a>(
    wanted: impl Iterator<Item = &'a str>,
    known: &[String],
    if_unknown: impl Fn(&str) -> String,
) -> Result<Vec<String>> {
    let find = |name: &str| {
        let exact = known.iter().find(|it| *it == name);
        let found = exact.or_else(|| known.iter().find(|it| it.eq_ignore_ascii_case(name)));
        (found.cloned()).ok_or_else(|| ErrorKind::Invalid.because(if_unknown(name)))
    };
    wanted.map(find).collect()
}
