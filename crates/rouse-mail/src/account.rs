//! Where a mail server is, and how Rouse signs in to it.

use std::fmt;
use std::time::Duration;

use rouse_config::{ConfigPath, Problem, Secret, UNSET_URL};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::error::{Error, ErrorKind};

/// A server, and how to sign in to it.
#[derive(Debug, Clone)]
pub struct Account {
    pub server: Server,
    /// `None` for an SMTP server that takes mail without signing in.
    pub login: Option<Login>,
    /// The certificates to trust, in place of the system's.
    pub ca: Option<ConfigPath>,
}

#[derive(Debug, Clone)]
pub struct Server {
    pub host: String,
    pub(crate) port: u16,
    /// Whether TLS starts with the connection, and not by STARTTLS.
    pub(crate) is_implicit_tls: bool,
}

impl Server {
    pub fn imap(url: &str) -> Result<Self, &'static str> {
        let form = r#"expected an address with no user or path, like "imaps://imap.example.com""#;
        Self::parse(url, [("imaps", 993), ("imap", 143)]).ok_or(form)
    }

    pub fn smtp(url: &str) -> Result<Self, &'static str> {
        let form = r#"expected an address with no user or path, like "smtps://smtp.example.com""#;
        Self::parse(url, [("smtps", 465), ("smtp", 587)]).ok_or(form)
    }

    /// The first of `schemes` is that of implicit TLS.
    fn parse(text: &str, schemes: [(&str, u16); 2]) -> Option<Self> {
        let url = Url::parse(text).ok()?;
        let is_bare = url.username().is_empty() && matches!(url.path(), "" | "/");
        let is_meant =
            |(scheme, _): &&(&str, u16)| (is_bare && *scheme == url.scheme()) || text == UNSET_URL;
        let (scheme, port) = schemes.iter().find(is_meant)?;
        Some(Self {
            host: url
                .host_str()?
                .trim_matches(['[', ']'])
                .to_ascii_lowercase(),
            port: url.port().unwrap_or(*port),
            is_implicit_tls: *scheme == schemes[0].0,
        })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl Account {
    /// Only a server on this machine may go without TLS.
    pub(crate) fn needs_starttls(&self) -> bool {
        let is_local = rouse_net::is_loopback_host(&self.server.host) && self.ca.is_none();
        !self.server.is_implicit_tls && !is_local
    }
}

/// A user, with a password or with OAuth.
#[derive(Debug, Clone)]
pub struct Login {
    pub user: String,
    pub(crate) proof: Proof,
}

#[derive(Debug, Clone)]
pub(crate) enum Proof {
    Password(Secret),
    OAuth(OAuth),
}

impl Login {
    /// Takes the keys of the same names.
    pub fn new(
        user: &str,
        password: Option<&Secret>,
        oauth: Option<&OAuth>,
    ) -> Result<Self, Problem> {
        let proof = match (password, oauth) {
            (Some(password), None) => Proof::Password(password.clone()),
            (None, Some(oauth)) => oauth.check().map(|()| Proof::OAuth(oauth.clone()))?,
            _ => return Err(Problem::new(["user"], "needs either `password` or `oauth`")),
        };
        Ok(Self {
            user: user.to_owned(),
            proof,
        })
    }

    /// The password, or a new access token.
    pub(crate) async fn secret(&self) -> Result<String, Error> {
        match &self.proof {
            Proof::Password(password) => Ok(password.expose().to_owned()),
            Proof::OAuth(oauth) => oauth.access_token().await,
        }
    }
}

/// The OAuth client from which Rouse gets access tokens, to sign in by XOAUTH2.
#[derive(Debug, Clone, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth {
    /// The provider's token endpoint, such as `https://oauth2.googleapis.com/token`.
    #[schemars(with = "rouse_config::schema::Url")]
    token_url: Url,
    /// The id of your OAuth client.
    client_id: String,
    /// The secret of that client, if it has one.
    client_secret: Option<Secret>,
    /// The user's refresh token. Without it, Rouse signs in with the client's own credentials.
    refresh_token: Option<Secret>,
    /// The scope to ask for, such as `https://outlook.office365.com/.default`.
    scope: Option<String>,
}

impl OAuth {
    fn check(&self) -> Result<(), Problem> {
        if self.token_url.scheme() != "https" && !rouse_net::is_loopback(&self.token_url) {
            return Err(Problem::new(
                ["oauth", "token_url"],
                "must start with https://",
            ));
        }
        match (&self.refresh_token, &self.client_secret) {
            (None, None) => Err(Problem::new(
                ["oauth"],
                "needs `refresh_token`, `client_secret` or both",
            )),
            _ => Ok(()),
        }
    }

    async fn access_token(&self) -> Result<String, Error> {
        let grant = if self.refresh_token.is_some() {
            "refresh_token"
        } else {
            "client_credentials"
        };
        let fields = [
            ("grant_type", Some(grant)),
            ("client_id", Some(self.client_id.as_str())),
            (
                "client_secret",
                self.client_secret.as_ref().map(Secret::expose),
            ),
            (
                "refresh_token",
                self.refresh_token.as_ref().map(Secret::expose),
            ),
            ("scope", self.scope.as_deref()),
        ];
        let fields = fields
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)));
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .finish();
        let request = async {
            let client = rouse_net::client_for(&self.token_url)
                .timeout(Duration::from_secs(30))
                .build()?;
            let request = client.post(self.token_url.clone()).body(form);
            let mut reply = request
                .header("content-type", "application/x-www-form-urlencoded")
                .send()
                .await?;
            let mut body = Vec::new();
            while body.len() < 1 << 20
                && let Some(chunk) = reply.chunk().await?
            {
                body.extend_from_slice(&chunk);
            }
            Ok((
                reply.status(),
                serde_json::from_slice::<Value>(&body).unwrap_or_default(),
            ))
        };
        let host = self.token_url.host_str().unwrap_or_default();
        let (status, body) = request.await.map_err(|error| {
            ErrorKind::Down.because(format!(
                "{host} did not answer: {}",
                rouse_net::failure_cause(error)
            ))
        })?;
        match (body["access_token"].as_str(), body["error"].as_str()) {
            (Some(token), _) => Ok(token.to_owned()),
            (None, Some(error)) if matches!(status.as_u16(), 400 | 401) => Err(ErrorKind::Broken.because(format!(
                "{host} refuses to give a token ({error}); check `oauth`, or get a new refresh token"
            ))),
            _ => Err(ErrorKind::Down.because(format!("{host} answered {status}, with no token"))),
        }
    }
}
