//! The gateway as an OAuth protected resource: its metadata, and the principal of each token.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rouse_config::Problem;
use rouse_ids::sha256_hex;
use rouse_server::internal::Proof;
use rouse_server::{AccessStatus, Principal};
use serde_json::{Value, json};
use serde_json_path::JsonPath;
use url::Url;

use super::claims::Claims;
use super::config::{ClaimMapping, Config, problem, required};
use super::verifier::Verifier;
use crate::error::AuthError;
use crate::front::FrontCaller;
use crate::tokens::{Grant, Rights, values_of};
use crate::urls::route_url;

pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// A checked `[oauth]`: this server as a protected resource of one issuer.
pub struct Resource {
    /// `None` with the built-in issuer.
    pub(crate) verifier: Option<Arc<Verifier>>,
    token_lifetime: Duration,
    public_url: Url,
    mapping: ClaimMapping,
    /// The suffix of each principal's id. With another issuer or other pins, nobody keeps their id.
    fingerprint: String,
}

impl Resource {
    /// Reuses the verifier of `earlier`, with its caches, if possible: the issuer may be down.
    pub fn new(
        config: &Config,
        public_url: Option<&Url>,
        earlier: Option<&Self>,
    ) -> Result<Self, Problem> {
        let (trust, mapping) = (config.trust(public_url)?, config.mapping()?);
        let verifier = |trust| match earlier.and_then(|it| it.verifier.as_ref()) {
            Some(earlier) if *earlier.trust() == trust => Ok(Arc::clone(earlier)),
            _ => (Verifier::new(trust).map(Arc::new))
                .map_err(|reason| problem(&["issuer"], reason.to_string())),
        };
        Ok(Self {
            verifier: trust.map(verifier).transpose()?,
            token_lifetime: config.token_lifetime(),
            public_url: required(public_url)?.clone(),
            fingerprint: format!(":{}", &sha256_hex(&mapping.basis)[..16]),
            mapping,
        })
    }

    pub fn requested_scopes(&self) -> &[String] {
        &self.mapping.requested
    }

    pub(crate) fn url(&self, path: &str) -> String {
        route_url(&self.public_url, path)
    }

    pub(crate) fn token_lifetime_ms(&self) -> i64 {
        self.token_lifetime
            .as_millis()
            .try_into()
            .unwrap_or(i64::MAX)
    }

    pub(crate) fn scopes(&self) -> &BTreeMap<String, Rights> {
        &self.mapping.scopes
    }

    /// All that these scopes allow, without any pins.
    pub(crate) fn rights_of(&self, scopes: &[String]) -> Rights {
        let mut all = Rights::default();
        for (_, rights) in self.scopes().iter().filter(|it| scopes.contains(it.0)) {
            all.publish.extend_from_slice(&rights.publish);
            all.subscribe.extend_from_slice(&rights.subscribe);
            all.tools.extend_from_slice(&rights.tools);
            all.resources |= rights.resources;
            all.prompts |= rights.prompts;
        }
        all
    }

    /// What is left of a grant's rights under the current scopes.
    pub(crate) fn limit(&self, granted: &Rights) -> Rights {
        let scopes = granted.grant.as_ref().map_or(&[][..], |it| &it.scopes);
        granted.within(&self.rights_of(scopes))
    }

    /// What the holder of a valid token from an outside issuer may use behind `[front]`.
    pub(crate) fn front_caller(&self, claims: &Claims, holder: &Principal) -> Option<FrontCaller> {
        let scopes = &holder.proof()?.scopes;
        let rights = Rights {
            arguments: holder.pins().clone(),
            grant: Some(Grant {
                client: claims.client.clone().unwrap_or_default(),
                scopes: scopes.clone(),
            }),
            ..Some(self.rights_of(scopes)).filter(Rights::reaches_front)?
        };
        FrontCaller::new(format!("user:{}", claims.subject), rights.into())
    }

    /// The protected resource metadata of RFC 9728.
    pub fn metadata(&self) -> Value {
        let outside = self.verifier.as_ref().map(|it| it.trust().issuer.clone());
        json!({
            "resource": self.url("/mcp"),
            "authorization_servers": [outside.unwrap_or_else(|| self.url(""))],
            "scopes_supported": self.mapping.requested,
            "bearer_methods_supported": ["header"],
        })
    }

    /// The parameters of a challenge that tell a client where to sign in, and for what.
    pub fn challenge_parameters(&self) -> String {
        let metadata = route_url(&self.public_url, METADATA_PATH);
        let scopes = self.mapping.requested.join(" ");
        format!(r#"resource_metadata="{metadata}/mcp", scope="{scopes}""#)
    }

    /// Maps a valid token to its principal. `is_enough` tells which rights the route needs.
    pub(crate) fn principal(
        &self,
        claims: &Claims,
        is_enough: impl Fn(&Rights) -> bool,
    ) -> Result<Principal, AuthError> {
        let found = self.mapping.scope_claims.iter();
        let found = found.flat_map(|path| values(path, &claims.all));
        let scopes = found
            .filter_map(Value::as_str)
            .flat_map(str::split_whitespace);
        let scopes: Vec<_> = scopes.map(str::to_owned).collect();
        let enough = self.mapping.scopes.iter();
        let enough = enough.filter(|(_, rights)| is_enough(rights));
        let enough: Vec<_> = enough.map(|(scope, _)| scope.as_str()).collect();
        if enough.is_empty() {
            return Err(AuthError::Forbidden(
                "no scope in oauth.scopes gives this right",
            ));
        }
        if !scopes.iter().any(|scope| enough.contains(&scope.as_str())) {
            return Err(AuthError::InsufficientScope(enough.join(" or ")));
        }

        let part = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
        let client = part(claims.client.as_deref().unwrap_or_default());
        let subject = part(&claims.subject);
        let id = format!("oauth:{subject}:{client}{}", self.fingerprint);
        let mut principal = Principal::new(id);
        for (name, path) in &self.mapping.pins {
            let value = pin(path, &claims.all).ok_or_else(|| {
                AuthError::MissingClaim(format!(
                    "this token has no claim at {path}, which says whose events it gets \
                     (oauth.arguments.{name}); have the issuer add it"
                ))
            })?;
            principal = principal.pin(name, value);
        }
        let now = Timestamp::now();
        let proof = Proof {
            // A token that does not say how old it is may be older than any removal.
            since_ms: claims.issued.map_or(0, |at| at.min(now).as_millisecond()),
            subject: Some(claims.subject.clone()),
            scopes,
        };
        Ok(self.grant_scopes(principal, proof))
    }

    /// Maps the scopes of the principal's last token by the current configuration. That token may
    /// have expired, since a webhook subscription lasts until its own expiry.
    pub(crate) fn access_status(&self, principal: &Principal, proof: &Proof) -> AccessStatus {
        if !principal.id().ends_with(&self.fingerprint) {
            return AccessStatus::Missing;
        }
        let pins = principal.pins().iter();
        let bare = pins.fold(Principal::new(principal.id()), |bare, (name, value)| {
            bare.pin(name, value.clone())
        });
        AccessStatus::Current(self.grant_scopes(bare, proof.clone()))
    }

    fn grant_scopes(&self, mut principal: Principal, proof: Proof) -> Principal {
        for (scope, rights) in &self.mapping.scopes {
            if proof.scopes.contains(scope) {
                principal = principal
                    .publish(&rights.publish)
                    .subscribe(&rights.subscribe);
            }
        }
        principal.proven_by(proof)
    }
}

/// The values that `path` finds, with lists flattened.
fn values<'a>(path: &JsonPath, claims: &'a Value) -> impl Iterator<Item = &'a Value> + use<'a> {
    let found = path.query(claims).all().into_iter();
    found.flat_map(values_of)
}

/// The value of a pin. A list is sorted, since pins are compared to identify a caller.
fn pin(path: &JsonPath, claims: &Value) -> Option<Value> {
    let usable = |value: &&Value| match value {
        Value::String(text) => !text.is_empty(),
        other => other.is_number() || other.is_boolean(),
    };
    let mut found: Vec<_> = values(path, claims).filter(usable).cloned().collect();
    found.sort_by_cached_key(Value::to_string);
    found.dedup();
    match found.len() {
        0 | 1 => found.pop(),
        _ => Some(found.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "issuer = 'https://login.example.com'
        arguments.shop = '$.org'
        scopes = { orders.subscribe = 'order.*', users.subscribe = 'user.*' }";

    fn resource(config: &str) -> Resource {
        let url = "https://events.example.com".parse().unwrap();
        Resource::new(&toml::from_str(config).unwrap(), Some(&url), None).unwrap()
    }

    fn principal(config: &str, all: Value) -> Option<Principal> {
        let claims = Claims {
            subject: "ann".into(),
            client: None,
            issued: Some(Timestamp::UNIX_EPOCH),
            expires: None,
            all,
        };
        resource(config)
            .principal(&claims, Rights::reaches_mcp)
            .ok()
    }

    #[test]
    fn scopes_are_words_or_a_list_in_any_of_their_claims() {
        let roles = format!("{CONFIG}\nscope_claims = '$.realm.roles'");
        for (config, mut claims, orders, users) in [
            (CONFIG, json!({ "scope": "openid orders" }), true, false),
            (CONFIG, json!({ "scp": ["users", "orders"] }), true, true),
            (CONFIG, json!({ "scope": "Orders orders2" }), false, false),
            (
                &roles,
                json!({ "realm": { "roles": ["users"] }, "scope": "orders" }),
                false,
                true,
            ),
        ] {
            claims["org"] = "acme".into();
            let found = principal(config, claims.clone());
            let may = |name| found.as_ref().is_some_and(|it| it.may_subscribe(name));
            assert_eq!(
                (may("order.paid"), may("user.joined")),
                (orders, users),
                "{claims}"
            );
        }
    }

    #[test]
    fn a_pin_is_sorted_and_a_token_with_an_empty_claim_is_refused() {
        let pinned = |org: Value| {
            let principal = principal(CONFIG, json!({ "scope": "orders", "org": org }))?;
            Some(principal.pins()["shop"].clone())
        };
        assert_eq!(pinned(json!(["b", "a", "b"])), Some(json!(["a", "b"])));
        assert_eq!(pinned(json!([7, null])), Some(json!(7)));
        for nothing in [json!(null), json!(""), json!([]), json!({ "id": "a" })] {
            assert_eq!(pinned(nothing), None);
        }
    }

    #[test]
    fn a_token_that_does_not_say_its_age_is_older_than_any_removal() {
        let claims = Claims {
            subject: "ann".into(),
            client: None,
            issued: None,
            expires: None,
            all: json!({ "scope": "orders", "org": "acme" }),
        };
        let ann = resource(CONFIG).principal(&claims, Rights::reaches_mcp);
        assert_eq!(ann.unwrap().proof().unwrap().since_ms, 0);
    }

    #[test]
    fn w13_a_subscribers_rights_follow_the_current_oauth_configuration() {
        let ann = principal(CONFIG, json!({ "scope": "orders", "org": "acme" })).unwrap();
        let access_status = |from, to| {
            resource(&CONFIG.replace(from, to)).access_status(&ann, ann.proof().unwrap())
        };
        assert!(matches!(access_status("user.*", "*"), AccessStatus::Current(now) if now == ann));
        let narrowed = access_status("order.*", "order.sent");
        assert!(matches!(narrowed, AccessStatus::Current(now) if !now.may_subscribe("order.paid")));
        assert!(matches!(
            access_status("login.", "other."),
            AccessStatus::Missing
        ));
        assert!(matches!(
            access_status("$.org", "$.team"),
            AccessStatus::Missing
        ));
    }
}
