//! Mail, with a real Dovecot and a real SMTP server.

mod dovecot;
mod reading;
mod replies;
mod triage;

use self::dovecot::Dovecot;
use super::*;

const ME: &str = "me@example.com";
const FRIEND: &str = "friend@example.org";
const PASSED: &str = "Authentication-Results: mx.example.net; dmarc=pass header.from=example.org";

/// A mail from [`FRIEND`] that has passed DMARC, with further `headers`.
fn mail(headers: &str, body: &str) -> String {
    format!("{PASSED}\nFrom: A Friend <{FRIEND}>\nTo: {ME}\n{headers}\n\n{body}\n")
}

/// A mail with one attachment, whose `content` is in Base64.
fn with_attachment(headers: &str, name: &str, content: &str) -> String {
    let body = format!(
        "--b\nContent-Type: text/plain\n\nSee the file.\n--b\nContent-Type: text/csv
Content-Disposition: attachment; filename=\"{name}\"\nContent-Transfer-Encoding: base64\n\n{content}\n--b--"
    );
    mail(
        &format!("{headers}\nContent-Type: multipart/mixed; boundary=b"),
        &body,
    )
}
