//! Rouse's own OAuth authorization server, for `issuer = "builtin"`. It has the rules and the
//! tables, and the gateway serves its routes.
//!
//! A sign-in has four steps. A [`Client`] registers, or has a metadata document. Its browser opens
//! a [`SignInRequest`], which the owner [decides](requests::decide). The browser takes a code back,
//! and the client trades that for a grant. A grant is a stored token, so it is listed and revoked
//! like any other. Its access tokens stand for that token until they expire.

mod authorize;
mod clients;
mod grants;
pub mod requests;

use std::collections::HashMap;
use std::sync::Arc;

use rouse_store::Store;
use serde_json::{Value, json};

pub use self::authorize::{Authorization, AuthorizeError, place};
pub use self::clients::Client;
pub use self::grants::prepare_restore;
pub(crate) use self::grants::{ACCESS_PREFIX, find_access};
pub use self::requests::{Narrowing, RequestError, RequestState, SignInRequest};
use crate::oauth::Resource;

pub const METADATA_PATH: &str = "/.well-known/oauth-authorization-server";
pub const AUTHORIZE_PATH: &str = "/oauth/authorize";
pub const REQUESTS_PATH: &str = "/oauth/requests";
pub const TOKEN_PATH: &str = "/oauth/token";
pub const REGISTER_PATH: &str = "/oauth/register";
pub const REVOKE_PATH: &str = "/oauth/revoke";

const AUTH_METHODS: [&str; 3] = ["none", "client_secret_post", "client_secret_basic"];

/// The built-in issuer, under the current `[oauth]`.
pub struct Issuer {
    pub(crate) store: Store,
    pub(crate) resource: Arc<Resource>,
}

/// Why a request to the issuer failed.
#[derive(Debug, thiserror::Error)]
pub enum OAuthError {
    /// One of OAuth's error codes, and its description.
    #[error("{1}")]
    Refused(&'static str, String),
    /// A limit has been reached, which the text names.
    #[error("{0}")]
    Full(String),
    #[error(transparent)]
    Store(#[from] rouse_store::Error),
}

fn refuse<T>(code: &'static str, description: impl Into<String>) -> Result<T, OAuthError> {
    Err(OAuthError::Refused(code, description.into()))
}

/// The parameters of a query or a form. An empty one counts as absent.
pub struct Parameters(HashMap<String, String>);

impl Parameters {
    pub fn parse(encoded: &[u8]) -> Result<Self, OAuthError> {
        let mut all = HashMap::new();
        for (name, value) in form_urlencoded::parse(encoded) {
            if value.contains(char::is_control) {
                return refuse("invalid_request", "a parameter holds a control character");
            }
            let earlier = all.insert(name.into_owned(), value.to_string());
            if earlier.is_some_and(|earlier| earlier != value) {
                return refuse("invalid_request", "a parameter is given twice");
            }
        }
        Ok(Self(all))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(String::as_str)
            .filter(|it| !it.is_empty())
    }

    pub fn require(&self, name: &str) -> Result<&str, OAuthError> {
        match self.get(name) {
            Some(value) => Ok(value),
            None => refuse(
                "invalid_request",
                format!("the parameter {name} is missing"),
            ),
        }
    }
}

impl Issuer {
    /// The public URL of one of the issuer's routes. With no path, it is the issuer's name.
    pub fn url(&self, path: &str) -> String {
        self.resource.url(path)
    }

    /// The metadata of RFC 8414.
    pub fn metadata(&self) -> Value {
        let scopes = self.resource.scopes().keys().map(String::as_str);
        json!({
            "issuer": self.url(""),
            "authorization_endpoint": self.url(AUTHORIZE_PATH),
            "token_endpoint": self.url(TOKEN_PATH),
            "registration_endpoint": self.url(REGISTER_PATH),
            "revocation_endpoint": self.url(REVOKE_PATH),
            "scopes_supported": Vec::from_iter(scopes.chain(["offline_access"])),
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": AUTH_METHODS,
            "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
            "client_id_metadata_document_supported": true,
            "authorization_response_iss_parameter_supported": true,
        })
    }

    /// A client that names no `resource` gets a token for the only one that there is.
    fn check_resource(&self, parameters: &Parameters) -> Result<(), OAuthError> {
        let ours = self.url("/mcp");
        let is_ours = |named: &str| {
            url::Url::parse(named).is_ok_and(|named| named.as_str().trim_end_matches('/') == ours)
        };
        match parameters.get("resource").is_none_or(is_ours) {
            true => Ok(()),
            false => refuse(
                "invalid_target",
                format!("the only resource here is {ours}"),
            ),
        }
    }
}
