//! Whether the owner's provider says that a mail passed DMARC (RFC 8601).
//!
//! A sender can write `Authentication-Results` too, but not above the provider's own. So only the
//! topmost counts, and only under the provider's name.

/// The name under which Microsoft 365 writes the header, if it writes one.
const MICROSOFT: &str = "mx.microsoft.com";

/// The name in the headers of the provider with this IMAP host, if Rouse knows it.
pub(super) fn usual_verifier(host: &str) -> Option<&'static str> {
    match host {
        "imap.gmail.com" => Some("mx.google.com"),
        "outlook.office365.com" | "outlook.office.com" => Some(MICROSOFT),
        _ => None,
    }
}

/// Blanks out comments and quoted text, in which a provider repeats what the sender chose. `None`
/// if one of them does not end.
fn without_comments(header: &str) -> Option<String> {
    let (mut plain, mut depth, mut is_quoted) = (String::new(), 0_usize, false);
    let mut characters = header.chars();
    while let Some(c) = characters.next() {
        match c {
            '\\' if is_quoted || depth > 0 => drop(characters.next()),
            '"' if depth == 0 => is_quoted = !is_quoted,
            '(' if !is_quoted => depth += 1,
            ')' if !is_quoted => {
                depth = depth.checked_sub(1)?;
                plain.push(' ');
            }
            _ if !is_quoted && depth == 0 => plain.push(c.to_ascii_lowercase()),
            _ => {}
        }
    }
    (!is_quoted && depth == 0).then_some(plain)
}

/// Whether `header` is by `verifier` or a host under that name, and has one result: a pass for
/// `domain`.
pub(super) fn passed(header: &str, verifier: &str, domain: &str) -> bool {
    let (plain, verifier) = (
        without_comments(header).unwrap_or_default(),
        verifier.to_ascii_lowercase(),
    );
    let clauses = Vec::from_iter(
        plain
            .split(';')
            .map(|it| Vec::from_iter(it.split_whitespace())),
    );
    let is_providers = clauses[0].first().is_some_and(|name| {
        *name == verifier
            || name.ends_with(&format!(".{verifier}"))
            || (verifier == MICROSOFT && name.starts_with("spf="))
    });
    let results = clauses
        .iter()
        .filter(|words| words.first().is_some_and(|it| it.starts_with("dmarc=")));
    let checked = format!("header.from={domain}");
    is_providers
        && matches!(Vec::from_iter(results)[..], [only] if only[0] == "dmarc=pass" && only.contains(&&*checked))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_providers_own_pass_for_the_senders_domain_counts() {
        let is_pass = |header| passed(header, "mx.example.net", "example.com");
        for header in [
            "mx.example.net;\r\n dkim=pass header.i=@example.com;\r\n dmarc=pass (p=REJECT; x) header.from=example.com",
            "in2.MX.example.net 1; dmarc=pass policy.dmarc=none header.from=Example.com",
        ] {
            assert!(is_pass(header), "{header}");
        }
        for header in [
            "",
            "other-mx.example.net; dmarc=pass header.from=example.com",
            "spf=pass; dmarc=pass header.from=example.com",
            "mx.example.net; dmarc=fail header.from=example.com",
            "mx.example.net; dmarc=pass header.from=example.com.example.org",
            "mx.example.net; spf=pass (a; dmarc=pass header.from=example.com )",
            r#"mx.example.net; spf=pass smtp.mailfrom="\"; dmarc=pass header.from=example.com "@example.org"#,
            "mx.example.net; dmarc=pass header.from=example.com; dmarc=fail header.from=example.com",
            "mx.example.net; dmarc=pass header.from=example.com (; dmarc=fail",
        ] {
            assert!(!is_pass(header), "{header}");
        }
        assert!(passed(
            "spf=pass (x) smtp.mailfrom=example.com;dmarc=pass action=none header.from=example.com;compauth=pass",
            MICROSOFT,
            "example.com"
        ));
    }
}
