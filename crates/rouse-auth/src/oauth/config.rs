//! `[oauth]`, as it is written.

use std::collections::BTreeMap;

use rouse_config::{Duration, OneOrMany, Problem};
use serde::Deserialize;
use serde_json_path::JsonPath;
use url::Url;

use super::introspection::Introspection;
use super::verifier::{KEY_CACHE, RECHECK, TIMEOUT, Trust};
use crate::tokens::Rights;
use crate::urls::{route_url, secure_url};

const SCOPE_CLAIMS: [&str; 2] = ["$.scope", "$.scp"];

const BUILTIN: &str = "builtin";
/// The only scope of the built-in issuer, unless the configuration has others.
const DEFAULT_SCOPE: &str = "events";
const TOKEN_LIFETIME: Duration = Duration::from_secs(60 * 60);

const NO_PINS: &str = "has no pins, so every user of the login would read every customer's events: \
    add, say, `arguments = { shop = \"$.org_id\" }`, or `unpinned = true` if all may see all";

/// The `[oauth]` table of the configuration.
#[derive(Debug, Clone, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// `"builtin"` for Rouse's own sign-in, in which you approve each client. Or your login's URL,
    /// exactly as in the `iss` claim of its tokens, with any final slash.
    issuer: String,
    /// A token's `aud` claim must name one of these. The default is `public_url` plus `/mcp`.
    audience: Option<OneOrMany<String>>,
    /// What each scope allows. A token has the rights of all its scopes. The built-in issuer has
    /// the scope `events` by default, which may subscribe to everything.
    scopes: Option<BTreeMap<String, Scope>>,
    /// How long an access token of the built-in issuer lasts. You can revoke it sooner.
    #[schemars(extend("default" = TOKEN_LIFETIME))]
    token_lifetime: Option<Duration>,
    /// The claims that hold a token's scopes. Name a claim of roles to map those instead.
    #[schemars(with = "Option<OneOrMany<rouse_config::schema::JsonPath>>")]
    #[schemars(extend("default" = SCOPE_CLAIMS))]
    scope_claims: Option<OneOrMany<String>>,
    /// The scopes that clients are told to ask for. The default is each scope that may subscribe,
    /// or use the server behind `[front]`.
    request_scopes: Option<OneOrMany<String>>,
    /// Pins, which hold each user to their own events. Each maps a filter to the claim that has its
    /// value. With your own login you need at least one, unless you set `unpinned`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, rouse_config::schema::JsonPath>")]
    arguments: BTreeMap<String, String>,
    /// Set this instead of `arguments` if every user may see every event that their scopes cover.
    #[serde(default)]
    unpinned: bool,
    /// With this table, Rouse asks the issuer about opaque tokens.
    introspection: Option<Introspection>,
    /// How long Rouse uses the issuer's keys before it fetches them again.
    #[schemars(extend("default" = Duration::from(KEY_CACHE)))]
    key_cache: Option<Duration>,
    /// How long an introspection result is used, and how often a stream's token is checked again.
    #[schemars(extend("default" = Duration::from(RECHECK)))]
    recheck: Option<Duration>,
    /// How long one request to the issuer may take.
    #[schemars(extend("default" = Duration::from(TIMEOUT)))]
    timeout: Option<Duration>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Scope {
    /// The event types that the scope may publish. `*` stands for any text.
    publish: OneOrMany<String>,
    /// The event types that the scope may list and subscribe to. `*` stands for any text.
    subscribe: OneOrMany<String>,
    /// The tools of the server behind `[front]` that the scope may list and call. `*` stands for
    /// any text, and by itself also gives the server's resources and prompts.
    tools: OneOrMany<String>,
    /// Whether the scope may read all resources of the server behind `[front]`.
    resources: bool,
    /// Whether the scope may get all prompts of the server behind `[front]`.
    prompts: bool,
}

/// How a token's claims map to rights and pins.
pub(super) struct ClaimMapping {
    pub(super) scopes: BTreeMap<String, Rights>,
    pub(super) scope_claims: Vec<JsonPath>,
    pub(super) pins: BTreeMap<String, JsonPath>,
    /// The scopes that MCP clients are told to ask for.
    pub(super) requested: Vec<String>,
    /// The issuer and the pins' paths, which decide what a subject and its pins mean.
    pub(super) basis: String,
}

impl Config {
    pub fn is_builtin(&self) -> bool {
        self.issuer == BUILTIN
    }

    /// Whose tokens to accept. The built-in issuer has no [`Trust`].
    pub fn trust(&self, public_url: Option<&Url>) -> Result<Option<Trust>, Problem> {
        let resource = route_url(required(public_url)?, "/mcp");
        if self.is_builtin() {
            return self.check_builtin().map(|()| None);
        }
        if self.token_lifetime.is_some() {
            let reason = "goes with `issuer = \"builtin\"`; set the lifetime at your own login";
            return Err(problem(&["token_lifetime"], reason));
        }
        secure_url(&self.issuer).map_err(|reason| problem(&["issuer"], reason))?;
        if let Some(url) = self.introspection.as_ref().and_then(|it| it.url.as_ref()) {
            secure_url(url.as_str())
                .map_err(|reason| problem(&["introspection", "url"], reason))?;
        }
        let audiences = given_or(&self.audience, [resource]);
        if audiences.is_empty() || audiences.iter().any(|name| name.trim().is_empty()) {
            let reason =
                "an audience is required: name one, or leave the key out for the URL of /mcp";
            return Err(problem(&["audience"], reason));
        }
        let default = Trust::new(&self.issuer, audiences);
        Ok(Some(Trust {
            introspection: self.introspection.clone(),
            key_cache: self.key_cache.map_or(default.key_cache, Duration::get),
            recheck: self.recheck.map_or(default.recheck, Duration::get),
            timeout: self.timeout.map_or(default.timeout, Duration::get),
            ..default
        }))
    }

    fn check_builtin(&self) -> Result<(), Problem> {
        let for_outside = [
            ("arguments", !self.arguments.is_empty()),
            ("audience", self.audience.is_some()),
            ("introspection", self.introspection.is_some()),
            ("key_cache", self.key_cache.is_some()),
            ("recheck", self.recheck.is_some()),
            ("scope_claims", self.scope_claims.is_some()),
            ("timeout", self.timeout.is_some()),
        ];
        match for_outside.into_iter().find(|(_, is_set)| *is_set) {
            None if (1..=366 * 24 * 60 * 60).contains(&self.token_lifetime().as_secs()) => Ok(()),
            None => Err(problem(
                &["token_lifetime"],
                r#"must be from "1s" to "366d""#,
            )),
            Some((key, _)) => Err(problem(
                &[key],
                match key {
                    "arguments" => {
                        "the built-in issuer has no claims; pin a client when you approve it"
                    }
                    _ => "is for your own login, and the built-in issuer has no use for it",
                },
            )),
        }
    }

    pub(super) fn token_lifetime(&self) -> std::time::Duration {
        self.token_lifetime.unwrap_or(TOKEN_LIFETIME).get()
    }

    /// Finds the first error that parsing alone does not show.
    pub fn check(&self, public_url: Option<&Url>) -> Result<(), Problem> {
        self.trust(public_url)?;
        self.mapping().map(drop)
    }

    /// The rights of each scope. Their pins hold the paths of claims in place of values.
    pub fn rights(&self) -> impl Iterator<Item = (&str, Rights)> {
        let default = (self.is_builtin() && self.scopes.is_none()).then(|| {
            let subscribe = vec!["*".into()];
            (
                DEFAULT_SCOPE,
                Rights {
                    subscribe,
                    ..Rights::default()
                },
            )
        });
        let configured = self.scopes.iter().flatten().map(|(name, scope)| {
            let pin = |(name, path): (&String, &String)| (name.clone(), path.clone().into());
            let rights = Rights {
                publish: scope.publish.as_slice().to_vec(),
                subscribe: scope.subscribe.as_slice().to_vec(),
                arguments: self.arguments.iter().map(pin).collect(),
                tools: scope.tools.as_slice().to_vec(),
                resources: scope.resources,
                prompts: scope.prompts,
                ..Rights::default()
            };
            (name.as_str(), rights)
        });
        configured.chain(default)
    }

    pub(super) fn mapping(&self) -> Result<ClaimMapping, Problem> {
        let mut scopes = BTreeMap::new();
        for (name, rights) in self.rights() {
            check_scope(name).map_err(|reason| problem(&["scopes", name], reason))?;
            let checked = rights.check();
            checked.map_err(|(key, reason)| problem(&["scopes", name, key], reason))?;
            scopes.insert(name.to_owned(), rights);
        }
        if !scopes.values().any(Rights::reaches_mcp) {
            let reason =
                r#"no scope may subscribe; write, say, { "events:read" = { subscribe = ["*"] } }"#;
            return Err(problem(&["scopes"], reason));
        }
        match (self.arguments.is_empty(), self.unpinned) {
            (true, false) if !self.is_builtin() => return Err(problem(&[], NO_PINS)),
            (false, true) => {
                let reason = "`arguments` has pins: remove one of the two";
                return Err(problem(&["unpinned"], reason));
            }
            _ => {}
        }
        let readers = scopes.iter().filter(|(_, it)| it.reaches_mcp());
        let requested = given_or(&self.request_scopes, readers.map(|(name, _)| name));
        for scope in &requested {
            check_scope(scope).map_err(|reason| problem(&["request_scopes"], reason))?;
        }

        let path = |key: &[&str], text: &str| {
            rouse_config::check_json_path(text).map_err(|reason| problem(key, reason))?;
            let form = "is not a JSONPath such as \"$.org_id\"";
            JsonPath::parse(text).map_err(|error| problem(key, format!("{text:?} {form}: {error}")))
        };
        let scope_claims = given_or(&self.scope_claims, SCOPE_CLAIMS);
        let pins = self.arguments.iter();
        Ok(ClaimMapping {
            scopes,
            scope_claims: scope_claims
                .iter()
                .map(|text| path(&["scope_claims"], text))
                .collect::<Result<_, _>>()?,
            pins: pins
                .map(|(name, text)| Ok((name.clone(), path(&["arguments", name], text)?)))
                .collect::<Result<_, Problem>>()?,
            requested,
            basis: serde_json::json!([self.issuer, Vec::from_iter(&self.arguments)]).to_string(),
        })
    }
}

pub(super) fn required(public_url: Option<&Url>) -> Result<&Url, Problem> {
    let reason =
        "needs `public_url`, the address that tokens are issued for: set it above all tables";
    public_url.ok_or_else(|| problem(&[], reason))
}

pub(super) fn problem(key: &[&str], message: impl Into<String>) -> Problem {
    Problem::new(["oauth"].iter().chain(key), message)
}

fn given_or(
    given: &Option<OneOrMany<String>>,
    default: impl IntoIterator<Item = impl Into<String>>,
) -> Vec<String> {
    match given {
        Some(given) => given.as_slice().to_vec(),
        None => default.into_iter().map(Into::into).collect(),
    }
}

/// Checks OAuth's syntax of a scope, which also makes it safe to quote in a challenge.
pub fn check_scope(scope: &str) -> Result<(), &'static str> {
    let allowed = |b: u8| b.is_ascii_graphic() && b != b'"' && b != b'\\';
    match !scope.is_empty() && scope.bytes().all(allowed) {
        true => Ok(()),
        false => Err("a scope is one word of printable ASCII, with no `\"` or `\\`"),
    }
}
