//! An OAuth client and its browser, written out by hand so that a test can get any step wrong.

use std::collections::HashMap;

use reqwest::{RequestBuilder, redirect::Policy};
use serde_json::{Value, json};
use url::{Url, form_urlencoded::Serializer};

use crate::harness::*;

pub(crate) const REDIRECT: &str = "https://app.example/callback";
/// The example of RFC 7636.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

/// Parameters to set. An empty value counts as left out.
type Changes<'a> = &'a [(&'a str, &'a str)];

/// [`PUBLISHER`] with the built-in issuer. `more` goes into `[oauth]`.
pub(crate) fn config(more: &str) -> String {
    format!(
        "public_url = 'http://${{LISTEN}}'\n{PUBLISHER}\n[events.'user.joined']\nsource = 'app'\n\
         [oauth]\nissuer = 'builtin'\n{more}"
    )
}

fn encode(usual: Changes<'_>, changes: Changes<'_>) -> String {
    let all = HashMap::<_, _>::from_iter(usual.iter().chain(changes).copied());
    Serializer::new(String::new()).extend_pairs(all).finish()
}

pub(crate) fn browser() -> reqwest::Client {
    http_builder().redirect(Policy::none()).build().unwrap()
}

fn with_form(request: RequestBuilder, form: String) -> RequestBuilder {
    request
        .header("content-type", "application/x-www-form-urlencoded")
        .body(form)
}

/// The query of the address that a reply redirects to, which must be the client's.
#[track_caller]
pub(crate) fn sent_back(reply: &Reply) -> HashMap<String, String> {
    assert_eq!(reply.status, 303, "{reply:?}");
    let url: Url = reply.headers["location"].to_str().unwrap().parse().unwrap();
    assert!(url.as_str().starts_with(&format!("{REDIRECT}?")), "{url}");
    url.query_pairs().into_owned().collect()
}

/// Has a new client ask the owner for access, and gives the request's id.
pub(crate) async fn ask_to_sign_in(rouse: &Rouse) -> String {
    let visit = App::register(rouse).await.visit(&[]).await;
    visit.ask().await.id().to_owned()
}

pub(crate) struct App {
    pub(crate) base: String,
    pub(crate) id: String,
}

/// A browser that has opened the consent page.
#[derive(Clone)]
pub(crate) struct Visit {
    pub(crate) url: String,
    pub(crate) cookie: String,
    pub(crate) form_token: String,
}

impl App {
    pub(crate) async fn try_register(rouse: &Rouse, metadata: Value) -> Reply {
        Reply::of(http().post(rouse.url("/oauth/register")).json(&metadata)).await
    }

    pub(crate) async fn register(rouse: &Rouse) -> Self {
        let uris = [REDIRECT, "https://app.example/other"];
        let metadata = json!({ "client_name": "Test App", "redirect_uris": uris });
        let reply = Self::try_register(rouse, metadata).await;
        assert_eq!(reply.status, 201, "{reply:?}");
        Self {
            base: rouse.url(""),
            id: reply.json()["client_id"].as_str().unwrap().into(),
        }
    }

    fn link(&self, changes: Changes<'_>) -> String {
        let usual = [
            ("response_type", "code"),
            ("client_id", &*self.id),
            ("redirect_uri", REDIRECT),
            ("state", "a state"),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
        ];
        format!("{}/oauth/authorize?{}", self.base, encode(&usual, changes))
    }

    pub(crate) async fn open(&self, changes: Changes<'_>) -> Reply {
        Reply::of(browser().get(self.link(changes))).await
    }

    pub(crate) async fn visit(&self, changes: Changes<'_>) -> Visit {
        let page = self.open(changes).await;
        assert_eq!(page.status, 200, "{page:?}");
        let cookie = page.headers["set-cookie"].to_str().unwrap();
        let token = page
            .body
            .split(r#"name="form_token" value=""#)
            .nth(1)
            .unwrap();
        Visit {
            url: self.link(changes),
            cookie: cookie.split(';').next().unwrap().into(),
            form_token: token.split('"').next().unwrap().into(),
        }
    }

    /// A code for a request that the owner has approved with `flags`.
    pub(crate) async fn code(&self, site: &Site, changes: Changes<'_>, flags: &[&str]) -> String {
        let waiting = self.visit(changes).await.ask().await;
        let approve = [&["approve", waiting.id(), "--yes"][..], flags].concat();
        site.run(approve).await.success();
        sent_back(&waiting.reload().await)["code"].clone()
    }

    pub(crate) async fn post(
        &self,
        route: &str,
        usual: Changes<'_>,
        changes: Changes<'_>,
    ) -> Reply {
        let form = encode(&[usual, &[("client_id", &*self.id)]].concat(), changes);
        Reply::of(with_form(
            http().post(format!("{}/oauth/{route}", self.base)),
            form,
        ))
        .await
    }

    pub(crate) async fn trade(&self, code: &str, changes: Changes<'_>) -> Reply {
        let usual = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", VERIFIER),
            ("redirect_uri", REDIRECT),
        ];
        self.post("token", &usual, changes).await
    }

    pub(crate) async fn refresh(&self, token: &str) -> Reply {
        let form = [("grant_type", "refresh_token"), ("refresh_token", token)];
        self.post("token", &form, &[]).await
    }

    pub(crate) async fn sign_in(&self, site: &Site, flags: &[&str]) -> Tokens {
        Tokens::of(self.trade(&self.code(site, &[], flags).await, &[]).await)
    }
}

impl Visit {
    pub(crate) fn form(&self, more: Changes<'_>) -> RequestBuilder {
        let form = encode(&[("form_token", &*self.form_token)], more);
        with_form(
            browser().post(&self.url).header("cookie", &self.cookie),
            form,
        )
    }

    /// Sends the form, and follows it to the page that waits for the owner.
    pub(crate) async fn ask(self) -> Self {
        let reply = Reply::of(self.form(&[])).await;
        assert_eq!(reply.status, 303, "{reply:?}");
        let url = reply.headers["location"].to_str().unwrap().into();
        Self { url, ..self }
    }

    /// The id of the request that this page waits for.
    pub(crate) fn id(&self) -> &str {
        self.url.rsplit('/').next().unwrap()
    }

    pub(crate) async fn reload(&self) -> Reply {
        Reply::of(browser().get(&self.url).header("cookie", &self.cookie)).await
    }
}

pub(crate) struct Tokens {
    pub(crate) access: String,
    pub(crate) refresh: String,
}

impl Tokens {
    #[track_caller]
    pub(crate) fn of(reply: Reply) -> Self {
        assert_eq!(reply.status, 200, "{reply:?}");
        assert_eq!(reply.headers["cache-control"], "no-store");
        let token = |key: &str| reply.json()[key].as_str().unwrap().to_owned();
        Self {
            access: token("access_token"),
            refresh: token("refresh_token"),
        }
    }

    /// The status of a request to `/mcp`.
    pub(crate) async fn status(&self, rouse: &Rouse) -> u16 {
        let request = rouse.mcp(&self.access).request("events/list", json!({}));
        Reply::of(request).await.status
    }
}

#[track_caller]
pub(crate) fn assert_refused(reply: Reply, error: &str) {
    assert!([400, 401, 429].contains(&reply.status), "{reply:?}");
    assert_eq!(reply.json()["error"], error, "{reply:?}");
}
