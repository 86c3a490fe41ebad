//! `[oauth]`, against `oidc-provider`.

mod checks;
mod front;
mod lifetime;

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::harness::*;

/// Has characters that must be encoded in Basic credentials.
const CLIENT_SECRET: &str = "client+secret:100%";
const PLAIN_SECRET: &str = "client-secret";

struct Issuer {
    process: Process,
    origin: String,
    secret: &'static str,
}

/// An issuer, and a Rouse that accepts its tokens.
struct Login {
    issuer: Issuer,
    rouse: Rouse,
}

impl Issuer {
    /// `lifetime` is how long a token is valid, in seconds.
    async fn start(secret: &'static str, lifetime: u32) -> Option<Self> {
        let mut command = peers()?.node("issuer.js");
        command.args([secret, &lifetime.to_string()]);
        let process = Process::spawn(command);
        let first: Value = process.stdout_line(0).await.parse().unwrap();
        let origin = first["origin"].as_str().unwrap().to_owned();
        Some(Self {
            process,
            origin,
            secret,
        })
    }

    /// `more` goes into `[oauth]`.
    fn config(&self, more: &str) -> String {
        let Self { origin, secret, .. } = self;
        format!(
            r#"public_url = "http://${{LISTEN}}"
            {PUBLISHER}
            [events."user.joined"]
            source  = "app"
            filters = ["shop"]

            [tokens.admin]
            secret = "admin"
            admin  = true

            [oauth]
            issuer        = "{origin}"
            arguments     = {{ shop = "$.org_id" }}
            introspection = {{ client_id = "rouse", client_secret = "{secret}" }}
            scopes."events:read".subscribe = "order.*"
            scopes."events:write".publish  = "order.*"
            scopes."users:read".subscribe  = "user.*"
            {more}"#
        )
    }

    fn post(&self, path: &str) -> RequestBuilder {
        http().post(format!("{}{path}", self.origin))
    }

    fn as_client(&self, client: &str, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([("client_id", client), ("client_secret", self.secret)]);
        self.post(path)
            .header("content-type", "application/x-www-form-urlencoded")
            .body(form.extend_pairs(fields).finish())
    }

    fn order(&self, client: &str, scope: &str, resource: Option<&str>) -> RequestBuilder {
        let mut fields = vec![("grant_type", "client_credentials"), ("scope", scope)];
        fields.extend(resource.map(|resource| ("resource", resource)));
        self.as_client(client, "/token", &fields)
    }

    async fn control(&self, path: &str) {
        assert_eq!(Reply::of(self.post(path)).await.status, 200);
    }

    fn times_asked(&self, path: &str) -> usize {
        self.process.stdout().matches(&format!("{path:?}")).count()
    }
}

impl Login {
    async fn start(more: &str) -> Option<Self> {
        let issuer = Issuer::start(CLIENT_SECRET, 3600).await?;
        let site = Site::new(&issuer.config(more)).env("ROUSE_LOG", "trace");
        let rouse = site.up().await;
        let checked = async || issuer.times_asked("/token/introspection") > 0;
        wait_until("Rouse to try the issuer", checked).await;
        Some(Self { issuer, rouse })
    }

    /// A request for a token that has Rouse as its audience.
    fn order(&self, client: &str, scope: &str) -> RequestBuilder {
        let resource = self.rouse.url("/mcp");
        self.issuer.order(client, scope, Some(&resource))
    }

    async fn jwt(&self, client: &str) -> String {
        token(self.order(client, "events:read")).await
    }

    async fn opaque(&self, client: &str) -> String {
        token(
            self.order(client, "events:read")
                .header("x-format", "opaque"),
        )
        .await
    }

    async fn status(&self, token: &str) -> u16 {
        crate::tokens::poll(&self.rouse, token).await.status
    }
}

async fn token(order: RequestBuilder) -> String {
    let reply = Reply::of(order).await;
    let token = reply.json()["access_token"].as_str().map(str::to_owned);
    token.unwrap_or_else(|| panic!("no token: {reply:?}"))
}

fn orders() -> Value {
    json!({ "name": "order.paid" })
}
