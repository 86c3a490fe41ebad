//! The browser's way through a sign-in: the consent page, and the page that waits for the owner.
//!
//! Neither page can approve, since anyone can open them. A cookie ties the forms and the answer to
//! the browser that began.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CACHE_CONTROL, COOKIE, LOCATION, ORIGIN, REFERRER_POLICY, SET_COOKIE};
use http::request::Parts;
use rouse_auth::issuer::{
    Authorization, AuthorizeError, Issuer, OAuthError, Parameters, REQUESTS_PATH, RequestState,
    SignInRequest,
};
use rouse_ids::{random_hex, sha256_hex};
use url::Url;

use super::{Failure, SignIn, pages};

/// Ends a browser's request early.
pub(super) enum Stop {
    Failed(Failure),
    Forged,
    /// The client has asked wrongly: where it can be told, and the reason.
    Returned(Url, String),
}

impl<E: Into<Failure>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl IntoResponse for Stop {
    fn into_response(self) -> Response {
        match self {
            Self::Returned(url, _) if rouse_net::is_loopback(&url) => redirect(url.as_str()),
            // Anyone can register any address, so a redirect would let a link to Rouse lead anywhere.
            Self::Returned(url, reason) => pages::way_back(&reason, &url),
            Self::Forged => pages::refusal(
                StatusCode::FORBIDDEN,
                "this sign-in has expired or began in another browser or on another site, or your \
                 browser refuses cookies; start again from your app",
            ),
            Self::Failed(failure) => {
                let (status, _, text) = failure.explain();
                // A browser would take a 401 as a call for a password.
                let is_bad = status == StatusCode::UNAUTHORIZED;
                pages::refusal(
                    if is_bad {
                        StatusCode::BAD_REQUEST
                    } else {
                        status
                    },
                    &text,
                )
            }
        }
    }
}

/// A 303, since a 307 would post the form to the client.
fn redirect(url: &str) -> Response {
    let headers = [
        (LOCATION, url),
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "no-referrer"),
    ];
    (StatusCode::SEE_OTHER, headers).into_response()
}

/// The secret in a browser's cookie.
struct Browser(String);

impl Browser {
    /// With this prefix, a browser takes the cookie from no other host of the domain.
    fn cookie_name(issuer: &Issuer) -> &'static str {
        match issuer.url("").starts_with("https:") {
            true => "__Host-rouse-sign-in",
            false => "rouse-sign-in",
        }
    }

    fn of(request: &Parts, issuer: &Issuer) -> Option<Self> {
        let lines = request.headers.get_all(COOKIE).iter();
        let cookies = lines
            .filter_map(|it| it.to_str().ok())
            .flat_map(|it| it.split(';'));
        let mut cookies = cookies.filter_map(|it| it.trim().split_once('='));
        let (_, secret) = cookies.find(|(name, _)| *name == Self::cookie_name(issuer))?;
        let is_ours = secret.len() == 64 && secret.bytes().all(|it| it.is_ascii_hexdigit());
        is_ours.then(|| Self(secret.into()))
    }

    /// The browser that sent a form from one of our own pages.
    fn of_form(request: &Parts, issuer: &Issuer, form: &Parameters) -> Result<Self, Stop> {
        let ours = Url::parse(&issuer.url("")).map(|it| it.origin().ascii_serialization());
        let origin = request.headers.get(ORIGIN);
        let is_from_here = origin.is_none_or(|sent| ours.is_ok_and(|ours| sent == &ours));
        let sent = form.get("form_token").map(sha256_hex);
        let browser = Self::of(request, issuer).filter(|_| is_from_here);
        browser
            .filter(|it| sent == Some(sha256_hex(it.form_token())))
            .ok_or(Stop::Forged)
    }

    fn form_token(&self) -> String {
        sha256_hex(format!("form {}", self.0))
    }

    fn cookie(&self, issuer: &Issuer) -> String {
        let name = Self::cookie_name(issuer);
        let secure = if name.starts_with("__Host-") {
            "; Secure"
        } else {
            ""
        };
        format!(
            "{name}={}; Path=/; Max-Age=3600; HttpOnly; SameSite=Lax{secure}",
            self.0
        )
    }
}

impl SignIn {
    /// Checks the client and what it asks for, both of which are in the query.
    async fn authorization(&self, issuer: &Issuer, request: &Parts) -> Result<Authorization, Stop> {
        let query = Parameters::parse(request.uri.query().unwrap_or_default().as_bytes())?;
        let id = query.require("client_id")?;
        let fetch = async {
            self.admit(request).map_err(|it| it.to_string())?;
            let document = self.fetcher.get(id).await?;
            serde_json::from_slice(&document).map_err(|_| "it is not JSON".to_owned())
        };
        let client = issuer.client(id, self.limits.oauth_clients, fetch).await?;
        issuer
            .authorize(&client, &query)
            .map_err(|error| match error {
                AuthorizeError::Shown(error) => error.into(),
                AuthorizeError::Returned(url, reason) => Stop::Returned(url, reason),
            })
    }
}

/// `GET /oauth/authorize`.
pub(super) async fn show(
    State(state): State<Arc<SignIn>>,
    request: Parts,
) -> Result<Response, Stop> {
    let issuer = state.issuer()?;
    let asked = state.authorization(&issuer, &request).await?;
    let browser = Browser::of(&request, &issuer).unwrap_or_else(|| Browser(random_hex::<32>()));
    let page = pages::consent(&asked, &issuer.url("/mcp"), &browser.form_token());
    Ok(([(SET_COOKIE, browser.cookie(&issuer))], page).into_response())
}

/// `POST /oauth/authorize`.
pub(super) async fn submit(
    State(state): State<Arc<SignIn>>,
    request: Request,
) -> Result<Response, Stop> {
    let (issuer, request, body) = state.read(request).await?;
    let form = Parameters::parse(&body)?;
    let browser = Browser::of_form(&request, &issuer, &form)?;
    let asked = state.authorization(&issuer, &request).await?;
    if form.get("cancel").is_some() {
        return Ok(redirect(
            asked.denial("it was cancelled in the browser").as_str(),
        ));
    }
    state.admit(&request)?;
    let id = issuer
        .ask(asked, &browser.0, state.limits.sign_in_requests)
        .await?;
    let next = redirect(&issuer.url(&format!("{REQUESTS_PATH}/{id}")));
    Ok(([(SET_COOKIE, browser.cookie(&issuer))], next).into_response())
}

/// `GET /oauth/requests/{id}`. With the query `poll`, it only tells by a 204 that nothing is decided.
pub(super) async fn wait(
    State(state): State<Arc<SignIn>>,
    Path(id): Path<String>,
    request: Parts,
) -> Result<Response, Stop> {
    let issuer = state.issuer()?;
    let browser = Browser::of(&request, &issuer).ok_or(Stop::Forged)?;
    let found = issuer.request(&id, &browser.0).await?.ok_or(Stop::Forged)?;
    let polled = |status| Ok((status, [(CACHE_CONTROL, "no-store")]).into_response());
    match (
        found.state == RequestState::Pending,
        request.uri.query() == Some("poll"),
    ) {
        (true, true) => polled(StatusCode::NO_CONTENT),
        (false, true) => polled(StatusCode::OK),
        (true, false) => Ok(pages::waiting(&found, &browser.form_token())),
        (false, false) => conclude(&issuer, found).await,
    }
}

/// `POST /oauth/requests/{id}`.
pub(super) async fn cancel(
    State(state): State<Arc<SignIn>>,
    Path(id): Path<String>,
    request: Request,
) -> Result<Response, Stop> {
    let (issuer, request, body) = state.read(request).await?;
    let browser = Browser::of_form(&request, &issuer, &Parameters::parse(&body)?)?;
    let found = issuer.request(&id, &browser.0).await?.ok_or(Stop::Forged)?;
    let denial = issuer.cancel(found).await?;
    Ok(redirect(denial.as_str()))
}

async fn conclude(issuer: &Issuer, request: SignInRequest) -> Result<Response, Stop> {
    let done = "this sign-in is already complete, so you can close this page";
    let url = issuer.conclude(request).await?;
    let url = url.ok_or_else(|| OAuthError::Refused("invalid_request", done.into()))?;
    Ok(redirect(url.as_str()))
}
