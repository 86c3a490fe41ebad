//! Checks what a client asks for at the authorization endpoint.

use serde::{Deserialize, Serialize};
use url::Url;

use super::clients::{Client, document_url};
use super::{Issuer, OAuthError, Parameters, refuse};
use crate::tokens::{Grant, Rights};

const MAX_STATE_BYTES: usize = 4096;
/// The length of a SHA-256 in unpadded base64.
const CHALLENGE_CHARS: usize = 43;

/// A valid authorization request. The store keeps this as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Authorization {
    pub(super) client_id: String,
    /// What the client calls itself, which proves nothing.
    pub name: Option<String>,
    pub(super) redirect: Url,
    state: Option<String>,
    pub(super) challenge: String,
    pub(super) issuer: String,
    /// What its scopes allow. `grant` is set.
    pub rights: Rights,
}

/// Why an authorization request is refused.
pub enum AuthorizeError {
    /// The redirect cannot be trusted, so the person is told on a page.
    Shown(OAuthError),
    /// The client can be told at this URL. The text is the reason.
    Returned(Url, String),
}

impl Issuer {
    pub fn authorize(
        &self,
        client: &Client,
        query: &Parameters,
    ) -> Result<Authorization, AuthorizeError> {
        let shown =
            |text: &str| AuthorizeError::Shown(OAuthError::Refused("invalid_request", text.into()));
        let redirect = client.redirect(query.get("redirect_uri"));
        let redirect =
            redirect.ok_or_else(|| shown("the client has not registered this redirect_uri"))?;
        let state = query.get("state");
        if state.is_some_and(|it| it.len() > MAX_STATE_BYTES) {
            return Err(shown(&format!("state is over {MAX_STATE_BYTES} bytes")));
        }

        // Clients add scopes of their own, such as `openid`, so an unknown one is only left out.
        let known = self.resource.scopes();
        let named = Vec::from_iter(query.get("scope").unwrap_or_default().split(' '));
        let mut scopes = Vec::from_iter(known.keys().filter(|it| named.contains(&&***it)).cloned());
        if scopes.is_empty() {
            scopes = self.resource.requested_scopes().to_vec();
            scopes.retain(|scope| known.contains_key(scope));
        }
        let document = document_url(&client.id);
        let authorization = Authorization {
            client_id: client.id.clone(),
            name: client.name.clone(),
            rights: Rights {
                grant: Some(Grant {
                    client: place(document.as_ref().unwrap_or(&redirect)),
                    scopes: scopes.clone(),
                }),
                ..self.resource.rights_of(&scopes)
            },
            redirect,
            state: state.map(Into::into),
            challenge: query.get("code_challenge").unwrap_or_default().into(),
            issuer: self.url(""),
        };
        match self.check(&authorization, query) {
            Ok(()) => Ok(authorization),
            Err(OAuthError::Refused(code, text)) => Err(AuthorizeError::Returned(
                authorization.reply(&[("error", code), ("error_description", &text)]),
                text,
            )),
            Err(other) => Err(AuthorizeError::Shown(other)),
        }
    }

    fn check(&self, asked: &Authorization, query: &Parameters) -> Result<(), OAuthError> {
        if query.require("response_type")? != "code" {
            return refuse("unsupported_response_type", "response_type must be code");
        }
        if query.get("code_challenge_method") != Some("S256")
            || asked.challenge.len() != CHALLENGE_CHARS
        {
            let rule = "send a code_challenge, with the code_challenge_method S256";
            return refuse("invalid_request", rule);
        }
        if asked.rights.is_empty() {
            return refuse("invalid_scope", "these scopes allow nothing");
        }
        self.check_resource(query)
    }
}

/// The host of a web address, or the scheme of an app.
pub fn place(url: &Url) -> String {
    match (url.scheme(), url.host_str()) {
        ("https" | "http", Some(host)) => host.into(),
        (scheme, _) => format!("{scheme}:"),
    }
}

impl Authorization {
    /// The host that stands for the client: that of its metadata document, or else of its redirect.
    pub fn host(&self) -> &str {
        (self.rights.grant.as_ref()).map_or("", |grant| &grant.client)
    }

    /// Where the browser takes the code, in words.
    pub fn destination(&self) -> String {
        let place = place(&self.redirect);
        match self.redirect.scheme() {
            "https" => place,
            _ => format!("an app on the same device as the browser ({place})"),
        }
    }

    /// The redirect that tells the client that it gets nothing.
    pub fn denial(&self, why: &str) -> Url {
        self.reply(&[("error", "access_denied"), ("error_description", why)])
    }

    pub(super) fn reply(&self, parameters: &[(&str, &str)]) -> Url {
        let mut url = self.redirect.clone();
        url.query_pairs_mut()
            .extend_pairs(parameters)
            .extend_pairs(self.state.iter().map(|state| ("state", state)))
            .append_pair("iss", &self.issuer);
        url
    }
}
