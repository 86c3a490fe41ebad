//! One HTTP/1.1 request and its reply. httparse reads the syntax, and this file finds the body.
//!
//! hyper's client passes each request and reply through channels, and builds a map of the headers
//! of both. That was the largest cost of a delivery outside the kernel.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use http::StatusCode;
use httparse::{EMPTY_HEADER, Status};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::task::coop::unconstrained;

use super::egress::CallbackUrl;
use super::network::Io;

const AGENT: &str = concat!("rouse/", env!("CARGO_PKG_VERSION"));
const MAX_HEADERS: usize = 100;
const MAX_BODY_BYTES: usize = 16 << 10;
/// For all that a server sends in answer to one request.
const MAX_REPLY_BYTES: usize = 128 << 10;
const READ_BYTES: usize = 1 << 10;

/// A whole request, which goes out in one write.
pub(super) struct Request(Vec<u8>);

impl Request {
    /// A POST if there is a body, or else a GET. `None` if a header has a control character.
    pub(super) fn new(
        url: &CallbackUrl,
        headers: &[[&str; 2]],
        body: Option<&[u8]>,
    ) -> Option<Self> {
        let mut text = Vec::with_capacity(512 + body.map_or(0, <[u8]>::len));
        let mut write = |parts: &[&str]| {
            for part in parts {
                text.extend_from_slice(part.as_bytes());
            }
        };
        let method = body.map_or("GET ", |_| "POST ");
        write(&[
            method,
            url.uri().path_and_query()?.as_str(),
            " HTTP/1.1\r\n",
        ]);
        write(&["host: ", url.host(), "\r\nuser-agent: ", AGENT, "\r\n"]);
        for &[name, value] in headers {
            if value.bytes().any(|byte| byte.is_ascii_control()) {
                return None;
            }
            write(&[name, ": ", value, "\r\n"]);
        }
        if let Some(body) = body {
            write(&["content-length: ", &body.len().to_string(), "\r\n"]);
        }
        write(&["\r\n"]);
        text.extend_from_slice(body.unwrap_or_default());
        Some(Self(text))
    }
}

/// What Rouse uses of a reply.
pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) retry_after: Option<String>,
    /// Empty if it was too long, too slow or cut short.
    pub(super) body: Vec<u8>,
}

struct Head {
    reply: Reply,
    framing: Framing,
    keeps_alive: bool,
}

/// How the end of a body is known.
#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Length(usize),
    Chunks,
    Close,
}

/// Whether an unused connection is still open, and its server has sent nothing unasked.
pub(super) fn is_idle(io: &mut Box<dyn Io>) -> bool {
    unconstrained(io.read(&mut [0])).now_or_never().is_none()
}

/// Sends `request`, and returns whether the connection can take another. `reply` is set as soon as
/// the status is known, so the caller has it even if the rest fails or takes too long.
pub(super) async fn exchange(
    io: &mut Box<dyn Io>,
    request: &Request,
    reply: &mut Option<Reply>,
) -> io::Result<bool> {
    let mut exchange = Exchange {
        io,
        unsent: &request.0,
        sent: None,
        received: Vec::new(),
        taken: 0,
    };
    let head = loop {
        let head = exchange.parse(parse_head).await?;
        let status = head.reply.status;
        if !status.is_informational() || status == StatusCode::SWITCHING_PROTOCOLS {
            break head;
        }
    };
    let reply = reply.insert(head.reply);
    // A server may accept a request before it has read all of it.
    if reply.status.is_success() {
        poll_fn(|task| exchange.poll_send(task)).await;
    }
    reply.body = exchange.body(head.framing).await?;
    Ok(head.keeps_alive && exchange.sent == Some(true) && exchange.unread().is_empty())
}

struct Exchange<'a> {
    io: &'a mut Box<dyn Io>,
    unsent: &'a [u8],
    /// Once sending has ended: whether all of the request went out.
    sent: Option<bool>,
    received: Vec<u8>,
    /// How much of `received` has been parsed.
    taken: usize,
}

/// A value and the number of bytes that it took, or that more bytes are needed.
type Parsed<T> = io::Result<Status<(usize, T)>>;

impl Exchange<'_> {
    fn unread(&self) -> &[u8] {
        &self.received[self.taken..]
    }

    /// A failure only ends the sending, since the server may have answered before it closed.
    fn poll_send(&mut self, task: &mut Context<'_>) -> Poll<()> {
        while self.sent.is_none() {
            let io = Pin::new(&mut *self.io);
            if self.unsent.is_empty() {
                self.sent = Some(ready!(io.poll_flush(task)).is_ok());
            } else {
                match ready!(io.poll_write(task, self.unsent)) {
                    Ok(0) | Err(_) => self.sent = Some(false),
                    Ok(count) => self.unsent = &self.unsent[count..],
                }
            }
        }
        Poll::Ready(())
    }

    /// Reads more, and sends meanwhile: a server may refuse a request without reading it. Returns
    /// false if the server has closed the connection.
    async fn receive(&mut self) -> io::Result<bool> {
        if self.received.len() > MAX_REPLY_BYTES {
            return Err(invalid("its reply is too long"));
        }
        self.received.reserve(READ_BYTES);
        let read = poll_fn(|task| {
            let _ = self.poll_send(task);
            pin!(self.io.read_buf(&mut self.received)).poll(task)
        });
        Ok(read.await? > 0)
    }

    async fn parse<T>(&mut self, parse: impl Fn(&[u8]) -> Parsed<T>) -> io::Result<T> {
        loop {
            if !self.unread().is_empty()
                && let Status::Complete((length, value)) = parse(self.unread())?
            {
                self.taken += length;
                return Ok(value);
            }
            if !self.receive().await? {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Moves the next `count` bytes to the end of `body`.
    async fn take(&mut self, count: usize, body: &mut Vec<u8>) -> io::Result<()> {
        if count > MAX_BODY_BYTES - body.len() {
            return Err(invalid("its reply's body is too long"));
        }
        while self.unread().len() < count {
            if !self.receive().await? {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        body.extend_from_slice(&self.unread()[..count]);
        self.taken += count;
        Ok(())
    }

    async fn body(&mut self, framing: Framing) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        match framing {
            Framing::Length(length) => self.take(length, &mut body).await?,
            Framing::Close => {
                while self.unread().len() <= MAX_BODY_BYTES && self.receive().await? {}
                self.take(self.unread().len(), &mut body).await?;
            }
            Framing::Chunks => {
                while let size @ 1.. = self.parse(parse_chunk_size).await? {
                    self.take(size.try_into().map_err(invalid)?, &mut body)
                        .await?;
                    self.parse(parse_chunk_end).await?;
                }
                self.parse(parse_trailers).await?;
            }
        }
        Ok(body)
    }
}

/// The rules are those of RFC 9112, sections 6.3 and 9.3.
fn parse_head(bytes: &[u8]) -> Parsed<Head> {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Response::new(&mut headers);
    let Status::Complete(length) = head.parse(bytes).map_err(invalid)? else {
        return Ok(Status::Partial);
    };
    let status = StatusCode::from_u16(head.code.unwrap_or(0)).map_err(invalid)?;
    let headers = &*head.headers;
    let values = |name: &'static str| {
        let named = (headers.iter()).filter(move |it| it.name.eq_ignore_ascii_case(name));
        named.map(|it| str::from_utf8(it.value).unwrap_or_default())
    };
    let items = |name| values(name).flat_map(|it| it.split(',')).map(str::trim);
    let asks = |wish: &str| items("connection").any(|it| it.eq_ignore_ascii_case(wish));

    let mut lengths = items("content-length");
    let framing = match (items("transfer-encoding").next_back(), lengths.next()) {
        _ if matches!(status.as_u16(), ..200 | 204 | 304) => Framing::Length(0),
        (Some(coding), _) if coding.eq_ignore_ascii_case("chunked") => Framing::Chunks,
        (Some(_), _) | (None, None) => Framing::Close,
        (None, Some(first)) if lengths.all(|other| other == first) => {
            Framing::Length(first.parse().map_err(invalid)?)
        }
        (None, Some(_)) => return Err(invalid("its reply has two lengths")),
    };
    let keeps_alive = (head.version == Some(1) || asks("keep-alive"))
        && !(asks("close") || framing == Framing::Close || status.is_informational());
    let reply = Reply {
        status,
        retry_after: values("retry-after").next().map(str::to_owned),
        body: Vec::new(),
    };
    let head = Head {
        reply,
        framing,
        keeps_alive,
    };
    Ok(Status::Complete((length, head)))
}

fn parse_chunk_size(bytes: &[u8]) -> Parsed<u64> {
    httparse::parse_chunk_size(bytes).map_err(|_| invalid("a chunk has no valid size"))
}

fn parse_chunk_end(bytes: &[u8]) -> Parsed<()> {
    match bytes {
        [b'\r', b'\n', ..] => Ok(Status::Complete((2, ()))),
        [b'\r'] => Ok(Status::Partial),
        _ => Err(invalid("a chunk is longer than its size")),
    }
}

fn parse_trailers(bytes: &[u8]) -> Parsed<()> {
    let mut trailers = [EMPTY_HEADER; MAX_HEADERS];
    Ok(
        match httparse::parse_headers(bytes, &mut trailers).map_err(invalid)? {
            Status::Complete((length, _)) => Status::Complete((length, ())),
            Status::Partial => Status::Partial,
        },
    )
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.to_string())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
    use tokio::time::timeout;

    use super::*;

    const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";

    /// The status, the body, and whether the connection is kept.
    type Seen = Option<(u16, String, bool)>;

    fn request(headers: &[[&str; 2]], body: Option<&[u8]>) -> Option<Request> {
        let url = CallbackUrl::parse("https://hooks.example:8443/a b?c=d#e").unwrap();
        Request::new(&url, headers, body)
    }

    /// Sends `request` through a pipe that holds `room` bytes.
    async fn ask(request: &Request, room: usize, server: impl AsyncFnOnce(DuplexStream)) -> Seen {
        let ((near, far), mut reply) = (duplex(room), None);
        let client = async {
            let mut io: Box<dyn Io> = Box::new(near);
            timeout(
                Duration::from_secs(5),
                exchange(&mut io, request, &mut reply),
            )
            .await
        };
        let (kept, ()) = tokio::join!(client, server(far));
        let (reply, kept) = (reply?, kept.expect("it waited for more").unwrap_or(false));
        Some((
            reply.status.as_u16(),
            String::from_utf8(reply.body).unwrap(),
            kept,
        ))
    }

    /// The server reads the request, sends `reply` in pieces of `room` bytes, and closes.
    async fn answered(reply: &str, room: usize) -> Seen {
        let request = request(&[], Some(b"{}")).unwrap();
        let server = async |mut far: DuplexStream| {
            far.read_exact(&mut request.0.clone()).await.unwrap();
            let _ = far.write_all(reply.as_bytes()).await;
        };
        ask(&request, room, server).await
    }

    #[test]
    fn a_request_has_its_length_and_no_header_can_add_a_line() {
        let text = |body| String::from_utf8(request(&[["x", "é"]], body).unwrap().0).unwrap();
        let rest = format!(
            "/a%20b?c=d HTTP/1.1\r\nhost: hooks.example:8443\r\nuser-agent: {AGENT}\r\nx: é\r\n"
        );
        assert_eq!(text(None), format!("GET {rest}\r\n"));
        assert_eq!(
            text(Some(b"{}")),
            format!("POST {rest}content-length: 2\r\n\r\n{{}}")
        );
        assert!(request(&[["x", "a\r\ny: b"]], None).is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn every_form_of_reply_is_read_whole_or_a_byte_at_a_time() {
        let chunked = "HTTP/1.1 200 OK|Transfer-Encoding: Chunked||";
        let (most, over) = ("x".repeat(MAX_BODY_BYTES), MAX_BODY_BYTES + 1);
        for (reply, expected) in [
            (
                "HTTP/1.1 200 OK|Content-Length: 2||ab",
                Some((200, "ab", true)),
            ),
            (
                "HTTP/1.1 200|content-length: 2, 2||ab",
                Some((200, "ab", true)),
            ),
            (
                "HTTP/1.1 200 OK\ncontent-length: 2\n\nab",
                Some((200, "ab", true)),
            ),
            (
                "HTTP/1.1 204 No Content|content-length: 2||",
                Some((204, "", true)),
            ),
            ("HTTP/1.1 304 Not Modified||", Some((304, "", true))),
            (
                "HTTP/1.1 100 Continue||HTTP/1.1 103 Hints|link: a||HTTP/1.1 204 OK||",
                Some((204, "", true)),
            ),
            ("HTTP/1.1 101 Switching||", Some((101, "", false))),
            (
                "HTTP/1.1 204 OK|Connection: x, Close||",
                Some((204, "", false)),
            ),
            ("HTTP/1.0 204 OK||", Some((204, "", false))),
            (
                "HTTP/1.0 204 OK|connection: keep-alive||",
                Some((204, "", true)),
            ),
            (
                "HTTP/1.1 500 Oops||until it closes",
                Some((500, "until it closes", false)),
            ),
            (
                "HTTP/1.1 200 OK|transfer-encoding: x|content-length: 1||ab",
                Some((200, "ab", false)),
            ),
            (
                &format!("{chunked}1;x=y|a|A|0123456789|0||"),
                Some((200, "a0123456789", true)),
            ),
            (
                &format!("{chunked}1|a|0|digest: b||"),
                Some((200, "a", true)),
            ),
            (
                &format!("{chunked}4000|{most}|0||"),
                Some((200, most.as_str(), true)),
            ),
            // The status stands, whatever becomes of the body.
            (
                &format!("{chunked}4000|{most}|1|x|0||"),
                Some((200, "", false)),
            ),
            (
                &format!("{chunked}FFFFFFFFFFFFFFFF|a"),
                Some((200, "", false)),
            ),
            (&format!("{chunked}1|ab|0||"), Some((200, "", false))),
            (&format!("{chunked}1|a|"), Some((200, "", false))),
            (
                &format!("HTTP/1.1 200 OK|content-length: {over}||{most}x"),
                Some((200, "", false)),
            ),
            (&format!("HTTP/1.1 200 OK||{most}x"), Some((200, "", false))),
            (
                "HTTP/1.1 200 OK|content-length: 3||ab",
                Some((200, "", false)),
            ),
            (
                "HTTP/1.1 200 OK|content-length: 1|content-length: 2||ab",
                None,
            ),
            ("HTTP/1.1 200 OK|content-length: -1||", None),
            ("HTTP/1.1 200 OK|", None),
            ("HTTP/1.1 100 Continue||", None),
            ("220 mail.example ESMTP|", None),
            ("", None),
        ] {
            let expected = expected.map(|(status, body, kept)| (status, body.to_owned(), kept));
            for room in [1, 1 << 16] {
                let seen = answered(&reply.replace('|', "\r\n"), room).await;
                assert_eq!(seen, expected, "{reply:.80}");
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_cannot_send_without_end_or_answer_the_next_request_in_advance() {
        let hints = "HTTP/1.1 103 Hints\r\n\r\n".repeat(MAX_REPLY_BYTES / 10);
        assert_eq!(answered(&(hints + OK), 1 << 10).await, None);
        assert_eq!(
            answered(&OK.repeat(2), 1 << 10).await,
            Some((200, String::new(), false))
        );

        let (near, mut far) = duplex(1 << 10);
        let mut io: Box<dyn Io> = Box::new(near);
        assert!(is_idle(&mut io));
        far.write_all(b"H").await.unwrap();
        assert!(!is_idle(&mut io));
        drop(far);
        assert!(!is_idle(&mut io));
    }

    #[tokio::test(start_paused = true)]
    async fn an_early_refusal_ends_the_request_and_an_early_success_does_not() {
        let request = request(&[], Some(&[b' '; 4096])).unwrap();
        let refuse = async |mut far: DuplexStream| {
            let refusal = OK.replace("200", "413");
            far.write_all(refusal.as_bytes()).await.unwrap();
            tokio::time::sleep(Duration::from_secs(60)).await;
        };
        assert_eq!(
            ask(&request, 64, refuse).await,
            Some((413, String::new(), false))
        );

        let accept = async |mut far: DuplexStream| {
            far.write_all(OK.as_bytes()).await.unwrap();
            tokio::time::sleep(Duration::from_secs(1)).await;
            let mut got = Vec::new();
            far.read_to_end(&mut got).await.unwrap();
            assert_eq!(got, request.0);
        };
        assert_eq!(
            ask(&request, 64, accept).await,
            Some((200, String::new(), true))
        );
    }
}
