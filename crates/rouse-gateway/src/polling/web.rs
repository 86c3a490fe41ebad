//! GET requests that carry the owner's credentials, and so stay on one origin.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use http::StatusCode;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use jiff::Timestamp;
use reqwest::Client;
use rouse_config::{ByteSize, Problem, Secret};
use rouse_net::{client_for, failure_cause, follow_redirects, http_date, may_be_loopback};
use rouse_protocol::json_limit::{self, MEMORY_PER_VALUE};
use serde_json::Value;
use url::Url;

use super::feed::{FailureKind, PollError};
use super::public_url::PublicResolver;
use crate::formats::{encoding, json};

pub(crate) const DEFAULT_TIMEOUT: rouse_config::Duration = rouse_config::Duration::from_secs(30);
pub(crate) const DEFAULT_MAX_SIZE: ByteSize = ByteSize::new(32 << 20);

/// The longest wait that a service can ask for. More is taken to be a mistake.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

/// An HTTP client for one origin, with the source's headers and limits.
pub(crate) struct HttpClient {
    home: Url,
    headers: HeaderMap,
    timeout: rouse_config::Duration,
    max_size: ByteSize,
    /// Whether it follows a redirect to another site. It must then carry no credentials.
    pub leaves_origin: bool,
    /// Whether it connects only to public addresses. It then uses no proxy, which would resolve names.
    pub is_public_only: bool,
    /// Built on first use, so that an error in building it is an ordinary failed pass.
    client: Option<Client>,
}

/// A whole reply, inflated.
pub(crate) struct HttpReply {
    pub status: StatusCode,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    max_size: ByteSize,
}

/// The `url` of a source.
pub(crate) fn parse_url(url: &Secret, example: &str) -> Result<Url, Problem> {
    let url = Url::parse(url.expose()).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| {
            Problem::new(
                ["url"],
                format!("expected a whole address, like {example:?}"),
            )
        })
}

/// The `headers` of a source, which may replace `accept`.
pub(crate) fn parse_headers(
    given: &BTreeMap<String, Secret>,
    accept: &'static str,
) -> Result<HeaderMap, Problem> {
    let mut headers = HeaderMap::new();
    headers.insert(header::ACCEPT, HeaderValue::from_static(accept));
    for (name, value) in given {
        let problem = |message: &str| Problem::new(["headers", name], message);
        headers.insert(
            HeaderName::try_from(name)
                .map_err(|_| problem("not a header name; use letters, digits and `-`"))?,
            HeaderValue::try_from(value.expose())
                .map_err(|_| problem("a header cannot hold a line break or a control character"))?,
        );
    }
    Ok(headers)
}

/// Names a site without its path and query, which may hold a key.
pub(crate) fn host_of(url: &Url) -> &str {
    &url[url::Position::BeforeHost..url::Position::AfterPort]
}

impl HttpClient {
    pub(crate) fn new(
        home: Url,
        mut headers: HeaderMap,
        timeout: Option<rouse_config::Duration>,
        max_size: Option<ByteSize>,
    ) -> Self {
        (headers.values_mut()).for_each(|value| value.set_sensitive(true));
        Self {
            home,
            headers,
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            max_size: max_size.unwrap_or(DEFAULT_MAX_SIZE),
            leaves_origin: false,
            is_public_only: false,
            client: None,
        }
    }

    /// With `etag`, the reply may be 304.
    pub(crate) async fn get(
        &mut self,
        url: &Url,
        etag: Option<&str>,
    ) -> Result<HttpReply, PollError> {
        let condition = etag.map(|etag| (header::IF_NONE_MATCH, etag));
        let mut reply = self.get_undecoded(url, condition.as_slice()).await?;
        if let Cow::Owned(text) = encoding::to_utf8(&reply.headers, &reply.body) {
            reply.body = text;
        }
        Ok(reply)
    }

    /// Sends `conditions` as headers, and leaves the reply in its own charset.
    pub(crate) async fn get_undecoded(
        &mut self,
        url: &Url,
        conditions: &[(HeaderName, &str)],
    ) -> Result<HttpReply, PollError> {
        if url.origin() != self.home.origin() {
            return Err(self.other_origin_error(url));
        }
        // A link to the next page lacks the password that the configured address may have.
        let mut url = url.clone();
        let _ = url.set_username(self.home.username());
        let _ = url.set_password(self.home.password());
        let mut request = self.client()?.get(url);
        for (name, value) in conditions {
            request = request.header(name, *value);
        }
        let no_answer = |error| self.no_answer(error);
        let mut response = request.send().await.map_err(no_answer)?;
        let mut reply = HttpReply {
            status: response.status(),
            url: response.url().clone(),
            headers: std::mem::take(response.headers_mut()),
            body: Vec::new(),
            max_size: self.max_size,
        };
        let location = reply.header(header::LOCATION);
        if reply.status.is_redirection()
            && let Some(target) = location.and_then(|to| reply.url.join(to).ok())
            && target.origin() != self.home.origin()
        {
            return Err(self.other_origin_error(&target));
        }
        while let Some(chunk) = response.chunk().await.map_err(no_answer)? {
            reply.body.extend_from_slice(&chunk);
            self.check_size(&reply.body)?;
        }
        // Some services compress without being asked.
        if encoding::is_gzip(&reply.headers) && !reply.body.is_empty() {
            let (gzip, most) = (std::mem::take(&mut reply.body), usize::from(self.max_size));
            let mut plain = MultiGzDecoder::new(&*gzip).take((most as u64).saturating_add(1));
            plain.read_to_end(&mut reply.body).map_err(|error| {
                let host = host_of(&self.home);
                FailureKind::Transient
                    .because(format!("the reply of {host} is broken gzip: {error}"))
            })?;
            self.check_size(&reply.body)?;
        }
        Ok(reply)
    }

    fn check_size(&self, body: &[u8]) -> Result<(), PollError> {
        if body.len() <= self.max_size.into() {
            return Ok(());
        }
        let fix = match self.is_public_only {
            true => "poll it with an `http` source",
            false => "raise the source's `max_size`",
        };
        Err(FailureKind::Permanent.because(format!(
            "{} answered with more than {}; {fix}",
            host_of(&self.home),
            self.max_size,
        )))
    }

    fn client(&mut self) -> Result<Client, PollError> {
        if let Some(client) = &self.client {
            return Ok(client.clone());
        }
        let (mut reach, leaves_origin) = (self.home.clone(), self.leaves_origin);
        if leaves_origin && !may_be_loopback(&reach) {
            // Sites that move mostly move to HTTPS.
            let _ = reach.set_scheme("https");
        }
        let mut builder = client_for(&reach)
            .referer(!leaves_origin)
            .default_headers(self.headers.clone())
            .redirect(follow_redirects(move |first, next, _| {
                first.origin() == next.origin() || (leaves_origin && may_move(first, next))
            }))
            .timeout(self.timeout.get());
        if self.is_public_only {
            builder = builder
                .no_proxy()
                .dns_resolver(std::sync::Arc::new(PublicResolver));
        }
        let client = builder.build().map_err(|error| self.no_answer(error))?;
        Ok(self.client.insert(client).clone())
    }

    fn other_origin_error(&self, target: &Url) -> PollError {
        FailureKind::Permanent.because(format!(
            "{} points to {}://{}, which gets none of this source's credentials; \
             if that is the right address, configure it",
            host_of(&self.home),
            target.scheme(),
            host_of(target),
        ))
    }

    fn no_answer(&self, error: reqwest::Error) -> PollError {
        let cause = match error.is_timeout() {
            true => format!("the source's `timeout` ({}) ran out", self.timeout),
            false => failure_cause(error),
        };
        FailureKind::Transient.because(format!("{} did not answer: {cause}", host_of(&self.home)))
    }
}

impl HttpReply {
    pub(crate) fn header(&self, name: HeaderName) -> Option<&str> {
        Some(self.headers.get(name)?.to_str().ok()?.trim())
    }

    pub(crate) fn size(&self) -> usize {
        self.body.len()
    }

    pub(crate) fn etag(&self) -> Option<String> {
        self.header(header::ETAG).map(str::to_owned)
    }

    /// The time in the `Date` header, or else the local time.
    pub(crate) fn date(&self) -> Timestamp {
        let date = self.header(header::DATE).and_then(http_date);
        date.unwrap_or_else(Timestamp::now)
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        let wait = rouse_net::retry_after(self.header(header::RETRY_AFTER)?, self.date())?;
        Some(wait.min(LONGEST_WAIT))
    }

    pub(crate) fn next_page(&self) -> Option<Url> {
        let links = self.headers.get_all(header::LINK).iter();
        let next = links
            .filter_map(|links| links.to_str().ok())
            .find_map(next_link);
        self.url.join(next?).ok()
    }

    /// The default kind of failure for this reply's status.
    pub(crate) fn failure_kind(&self) -> FailureKind {
        match (self.status.as_u16(), self.retry_after()) {
            (_, Some(wait)) => FailureKind::Throttled(wait),
            (408 | 425 | 429 | 500.., None) => FailureKind::Transient,
            _ => FailureKind::Permanent,
        }
    }

    pub(crate) fn json(&self) -> Result<Value, PollError> {
        self.json_beside(&mut 0)
    }

    /// Parses one of several pages that are held together. `values` is their running count of JSON
    /// values, in which long text counts as the values that would take the same memory.
    pub(crate) fn json_beside(&self, values: &mut usize) -> Result<Value, PollError> {
        *values += json_limit::count(&self.body) + self.body.len() / MEMORY_PER_VALUE;
        json_limit::check_count(*values, self.max_size.get(), "the source's `max_size`").map_err(
            |reason| {
                FailureKind::Permanent
                    .because(format!("{} answered with {reason}", host_of(&self.url)))
            },
        )?;
        let parsed = json::parse_repairing(json::without_bom(&self.body));
        parsed.map(|(value, _)| value).map_err(|reason| {
            let host = host_of(&self.url);
            // Such as the sign-in page of a hotel's network.
            FailureKind::Transient.because(format!("the reply of {host} cannot be read: {reason}"))
        })
    }
}

/// A site may send Rouse to another site, but not to this machine or to a bare address.
fn may_move(first: &Url, next: &Url) -> bool {
    match may_be_loopback(first) {
        true => may_be_loopback(next),
        false => !may_be_loopback(next) && next.domain().is_some_and(|name| name.contains('.')),
    }
}

/// The target of `rel="next"` in a `Link` header (RFC 8288).
fn next_link(header: &str) -> Option<&str> {
    header.split('<').skip(1).find_map(|link| {
        let (target, parameters) = link.split_once('>')?;
        let parameters = parameters.split([';', ',']);
        parameters
            .filter_map(|parameter| parameter.split_once('='))
            .filter(|(name, _)| name.trim().eq_ignore_ascii_case("rel"))
            .flat_map(|(_, relations)| relations.split([' ', '"']))
            .any(|relation| relation.eq_ignore_ascii_case("next"))
            .then_some(target)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_cannot_redirect_to_this_machine_or_to_a_bare_address() {
        let moves = |next: &str| {
            may_move(
                &"http://example.com".parse().unwrap(),
                &next.parse().unwrap(),
            )
        };
        assert!(moves("https://feeds.example.org/blog"));
        for inside in [
            "http://localhost",
            "http://127.0.0.1",
            "http://192.0.2.1",
            "http://intranet",
        ] {
            assert!(!moves(inside), "{inside}");
        }
    }

    #[test]
    fn the_next_page_is_found_however_its_link_is_written() {
        for (header, next) in [
            (
                r#"</1>; rel="prev", </3?a=1,2>; rel="next""#,
                Some("/3?a=1,2"),
            ),
            ("</2>;REL=next,</9>;rel=last", Some("/2")),
            (r#"</2>; title="x"; rel="last next""#, Some("/2")),
            (r#"</next>; title="next"; rel="prev""#, None),
            ("<", None),
        ] {
            assert_eq!(next_link(header), next, "{header}");
        }
    }
}
