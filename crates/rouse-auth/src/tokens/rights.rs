//! What a token may do.

use rouse_server::{Dialect, Principal};
use rouse_text::truncate;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::store::TokenError;

/// What a token may do. The store keeps this as JSON, so its field names must not change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rights {
    /// Patterns of event names, in which `*` stands for any text.
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
    /// Pins: the token sees and publishes only events with these values.
    pub arguments: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dialect: Option<Dialect>,
    /// It may mint and revoke pinned tokens, within its own patterns, and remove customers.
    pub admin: bool,
    /// Its secret may be in the path of `/mcp`.
    pub url: bool,
    /// Patterns of the tools of the server behind `[front]`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<String>,
    /// Read it through [`may_read_resources`](Self::may_read_resources).
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub resources: bool,
    /// Read it through [`may_get_prompts`](Self::may_get_prompts).
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub prompts: bool,
    /// Set if the rights come from a sign-in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<Grant>,
}

/// The OAuth client that has signed in, and its scopes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// Its host, or with an outside issuer its id.
    pub client: String,
    pub scopes: Vec<String>,
}

/// Whether one of `patterns` matches `name`. A pattern can be matched as a name: only a `*` matches
/// a `*`, so a pattern that is covered allows no more than `patterns` do.
pub(crate) fn covers(patterns: &[String], name: &str) -> bool {
    Principal::new("").subscribe(patterns).may_subscribe(name)
}

impl Rights {
    pub fn may_read_resources(&self) -> bool {
        self.resources || self.has_all_tools()
    }

    pub fn may_get_prompts(&self) -> bool {
        self.prompts || self.has_all_tools()
    }

    fn has_all_tools(&self) -> bool {
        self.tools.iter().any(|pattern| pattern == "*")
    }

    /// Whether it may use anything of the server behind `[front]`.
    pub fn reaches_front(&self) -> bool {
        !self.tools.is_empty() || self.resources || self.prompts
    }

    /// Whether it has any use for `/mcp`.
    pub fn reaches_mcp(&self) -> bool {
        !self.subscribe.is_empty() || self.reaches_front()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.publish.is_empty() && !self.reaches_mcp()
    }

    /// What it may do, each as the end of a sentence that starts with "It may".
    pub fn describe(&self) -> Vec<String> {
        let pins = self
            .arguments
            .iter()
            .map(|(name, it)| format!("{name} is {it}"));
        let pins = match Vec::from_iter(pins).join(" and ") {
            none if none.is_empty() => none,
            pins => format!(", if {pins}"),
        };
        let mut all = Vec::new();
        for (verb, patterns, every, some, end) in [
            (
                "read and subscribe to",
                &self.subscribe,
                "all events",
                "the events",
                &*pins,
            ),
            ("publish", &self.publish, "any event", "the events", &*pins),
            (
                "call",
                &self.tools,
                "all of the server's tools",
                "the tools",
                "",
            ),
        ] {
            match patterns.iter().any(|pattern| pattern == "*") {
                _ if patterns.is_empty() => {}
                true => all.push(format!("{verb} {every}{end}")),
                false => all.push(format!("{verb} {some} {}{end}", patterns.join(", "))),
            }
        }
        all.extend(
            self.may_read_resources()
                .then(|| "read the server's resources".into()),
        );
        all.extend(
            self.may_get_prompts()
                .then(|| "get the server's prompts".into()),
        );
        all
    }

    /// These rights, without what `limit` does not allow. Where two patterns only overlap, neither
    /// is kept.
    pub(crate) fn within(&self, limit: &Self) -> Self {
        let common = |ours: &[String], theirs: &[String]| {
            let kept = ours.iter().filter(|it| covers(theirs, it));
            let narrower = (theirs.iter()).filter(|it| covers(ours, it) && !ours.contains(it));
            kept.chain(narrower).cloned().collect()
        };
        Self {
            publish: common(&self.publish, &limit.publish),
            subscribe: common(&self.subscribe, &limit.subscribe),
            tools: common(&self.tools, &limit.tools),
            resources: self.may_read_resources() && limit.may_read_resources(),
            prompts: self.may_get_prompts() && limit.may_get_prompts(),
            ..self.clone()
        }
    }

    /// Checks that an admin token with the rights `admin` may give these on the server behind.
    pub fn check_front_mintable(&self, admin: &Self) -> Result<(), TokenError> {
        let beyond = match self.tools.iter().find(|it| !covers(&admin.tools, it)) {
            Some(tool) => tool,
            None if self.resources && !admin.may_read_resources() => "resources",
            None if self.prompts && !admin.may_get_prompts() => "prompts",
            None => return Ok(()),
        };
        Err(TokenError::BeyondAdmin(truncate(beyond, 80)))
    }

    /// The error holds the invalid key and the reason.
    pub(crate) fn check(&self) -> Result<(), (&'static str, String)> {
        for (key, patterns) in [
            ("publish", &self.publish),
            ("subscribe", &self.subscribe),
            ("tools", &self.tools),
        ] {
            let allowed = |c: char| !(c.is_whitespace() || c.is_control() || ",?[]{}".contains(c));
            if let Some(bad) = patterns
                .iter()
                .find(|p| p.is_empty() || !p.chars().all(allowed))
            {
                let fix = match key {
                    "tools" => {
                        "use one tool's name, in which `*` stands for any text, as in \"get_*\""
                    }
                    _ => "use one event name, in which `*` stands for any text, as in \"order.*\"",
                };
                return Err((key, format!("{bad:?} is not a pattern: {fix}")));
            }
        }
        if self.admin && !self.arguments.is_empty() {
            let reason = "an admin token acts for all customers, so it cannot be pinned";
            return Err(("admin", reason.into()));
        }
        if self.url && (self.admin || !self.publish.is_empty() || self.reaches_front()) {
            let reason = "a URL is easily leaked, so a token in one may only subscribe";
            return Err(("url", reason.into()));
        }
        check_pins(&self.arguments).map_err(|reason| ("arguments", reason))
    }

    /// Checks that `admin` may give these rights. A token without a pin would see every customer's
    /// events, and is most likely a bug in the caller.
    pub fn check_mintable(&self, admin: &Principal) -> Result<(), TokenError> {
        let mut values = self.arguments.values().flat_map(values_of);
        if self.arguments.is_empty() || values.any(|value| value == "") {
            let rule = r#"a minted token must be pinned, as in "arguments": {"shop": "acme"}"#;
            return Err(TokenError::Invalid(rule.into()));
        }
        // A pattern is matched as a name, as in `covers`.
        let beyond = self.publish.iter().find(|it| !admin.may_publish(it));
        let beyond = beyond.or_else(|| self.subscribe.iter().find(|it| !admin.may_subscribe(it)));
        beyond.map_or(Ok(()), |it| Err(TokenError::BeyondAdmin(truncate(it, 80))))
    }

    pub(crate) fn principal(&self, id: &str) -> Principal {
        let mut principal = Principal::new(id)
            .publish(&self.publish)
            .subscribe(&self.subscribe);
        for (name, value) in &self.arguments {
            principal = principal.pin(name, value.clone());
        }
        match self.dialect {
            Some(dialect) => principal.dialect(dialect),
            None => principal,
        }
    }
}

pub(super) fn check_pins(pins: &Map<String, Value>) -> Result<(), String> {
    let scalar = |value: &Value| value.is_string() || value.is_number() || value.is_boolean();
    let pin = |values: &[Value]| !values.is_empty() && values.iter().all(scalar);
    match pins.iter().find(|(_, value)| !pin(values_of(value))) {
        None => Ok(()),
        Some((name, _)) => Err(format!(
            "{name:?} must be a string, a number, a boolean or a list of some \
             (put quotes around a name with dots)"
        )),
    }
}

/// The values of a pin or a claim, which is a list or one value.
pub(crate) fn values_of(value: &Value) -> &[Value] {
    (value.as_array()).map_or(std::slice::from_ref(value), Vec::as_slice)
}
