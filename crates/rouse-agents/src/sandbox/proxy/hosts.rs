//! Which hosts and addresses a run may reach. These rules do no I/O.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr},
    str::FromStr,
};

use serde::Deserialize;
use url::{Host, Url};

/// One item of `sandbox.hosts`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct HostRule {
    pattern: Pattern,
    /// If unset, the rule is for every port.
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq)]
enum Pattern {
    Exact(Host),
    /// Every name that ends with a dot and this one.
    Beneath(String),
    Public,
}

/// The widest kind of address that a host may have. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    Public,
    /// A private network's. The owner has to name the host exactly.
    Private,
    /// This machine's, or link-local. The owner has to name the address, or `localhost`.
    Local,
}

/// Gives each spelling of a name or an address its one usual form.
pub(super) fn parse_host(text: &str) -> Option<Host> {
    match Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
        Host::Domain(name) if name.contains(|c: char| !is_name_part(c)) => None,
        Host::Ipv6(address) => Some(match address.to_canonical() {
            IpAddr::V4(mapped) => Host::Ipv4(mapped),
            IpAddr::V6(address) => Host::Ipv6(address),
        }),
        host => Some(host),
    }
}

fn is_name_part(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_')
}

fn is_localhost(host: &Host) -> bool {
    *host == Host::<&str>::Domain("localhost") || *host == Host::<&str>::Ipv4(Ipv4Addr::LOCALHOST)
}

impl HostRule {
    /// Every public host.
    pub(crate) const PUBLIC: Self = Self {
        pattern: Pattern::Public,
        port: None,
    };

    pub(crate) fn of_url(url: &Url) -> Option<Self> {
        Some(Self {
            pattern: Pattern::Exact(parse_host(url.host_str()?)?),
            port: url.port_or_known_default(),
        })
    }

    pub(super) fn of_local_port(port: u16) -> Self {
        Self {
            pattern: Pattern::Exact(Host::Ipv4(Ipv4Addr::LOCALHOST)),
            port: Some(port),
        }
    }

    /// The rule's port, if it is for `localhost`.
    pub(super) fn on_localhost(&self) -> Option<Option<u16>> {
        matches!(&self.pattern, Pattern::Exact(host) if is_localhost(host)).then_some(self.port)
    }

    /// The addresses at which the rule lets a run reach `host`, if it is about that host and port.
    pub(super) fn scope(&self, host: &Host, port: u16) -> Option<Scope> {
        let scope = match (&self.pattern, host) {
            (Pattern::Public, _) => Some(Scope::Public),
            (Pattern::Beneath(domain), Host::Domain(name)) => {
                let start = name.strip_suffix(domain.as_str())?;
                start.ends_with('.').then_some(Scope::Public)
            }
            (Pattern::Beneath(_), _) => None,
            (Pattern::Exact(own), _) if is_localhost(own) => {
                is_localhost(host).then_some(Scope::Local)
            }
            (Pattern::Exact(own), Host::Domain(_)) => (own == host).then_some(Scope::Private),
            (Pattern::Exact(own), _) => (own == host).then_some(Scope::Local),
        };
        scope.filter(|_| self.port.is_none_or(|own| own == port))
    }
}

impl Scope {
    /// `is_own` says whether this machine has the address.
    pub(super) fn of(address: IpAddr, is_own: bool) -> Self {
        let is_private = match address.to_canonical() {
            // The second range is that of carriers' NAT, which Tailscale uses.
            IpAddr::V4(v4) => v4.is_private() || matches!(v4.octets(), [100, 64..128, ..]),
            IpAddr::V6(v6) => v6.is_unique_local(),
        };
        match rouse_net::is_public(address.to_canonical()) {
            true if !is_own => Self::Public,
            is_public if is_public || is_private => Self::Private,
            _ => Self::Local,
        }
    }
}

impl FromStr for HostRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || r#"expected a host, with no scheme or path, like "example.com", "*.example.com" or "localhost:5432""#;
        let (host, port) = match text.trim().rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => {
                let port = port.parse().ok().filter(|&port| port != 0);
                (host, Some(port.ok_or_else(wrong)?))
            }
            _ => (text.trim(), None),
        };
        let pattern = match host.strip_prefix("*.").map(parse_host) {
            _ if host == "*" => Pattern::Public,
            Some(Some(Host::Domain(domain))) => Pattern::Beneath(domain),
            Some(_) => Err(wrong())?,
            None => Pattern::Exact(parse_host(host).ok_or_else(wrong)?),
        };
        Ok(Self { pattern, port })
    }
}

impl TryFrom<String> for HostRule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pattern {
            Pattern::Exact(host) => write!(f, "{host}"),
            Pattern::Beneath(domain) => write!(f, "*.{domain}"),
            Pattern::Public if self.port.is_some() => f.write_str("any public host on port "),
            Pattern::Public => f.write_str("any public host"),
        }?;
        match (self.port, &self.pattern) {
            (Some(port), Pattern::Public) => write!(f, "{port}"),
            (Some(port), _) => write!(f, ":{port}"),
            (None, _) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rule_that_names_a_host_opens_addresses_that_are_not_public() {
        for (rule, host, port, scope) in [
            ("*", "example.com", 22, Some(Scope::Public)),
            ("*", "localhost", 80, Some(Scope::Public)),
            (
                "*.example.com",
                "a.b.EXAMPLE.com.",
                443,
                Some(Scope::Public),
            ),
            ("*.example.com", "example.com", 443, None),
            ("*.example.com", "badexample.com", 443, None),
            ("Example.com", "example.com", 80, Some(Scope::Private)),
            ("example.com", "example.com.evil.example", 80, None),
            ("example.com:443", "example.com", 80, None),
            ("localhost:5432", "2130706433", 5432, Some(Scope::Local)),
            ("localhost:5432", "127.0.0.1", 5433, None),
            ("localhost", "127.0.0.2", 80, None),
            ("10.0.0.1", "[::ffff:10.0.0.1]", 80, Some(Scope::Local)),
            ("[::1]:80", "[::1]", 80, Some(Scope::Local)),
        ] {
            let parsed: HostRule = rule.parse().unwrap();
            let found = parsed.scope(&parse_host(host).unwrap(), port);
            assert_eq!(found, scope, "{rule} for {host}:{port}");
        }
    }

    #[test]
    fn an_address_is_public_only_if_it_is_nobodys_own_network() {
        for (scope, addresses) in [
            (Scope::Public, "8.8.8.8 2606:4700::1 ::ffff:8.8.8.8"),
            (Scope::Private, "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1"),
            (Scope::Private, "fd00::1 ::ffff:10.0.0.1"),
            (Scope::Local, "127.0.0.1 127.9.9.9 0.0.0.0 169.254.169.254"),
            (Scope::Local, ":: ::1 fe80::1 ::ffff:127.0.0.1 224.0.0.1"),
        ] {
            for address in addresses.split(' ') {
                let found = Scope::of(address.parse().unwrap(), false);
                assert_eq!(found, scope, "{address}");
            }
        }
        assert_eq!(Scope::of([8, 8, 8, 8].into(), true), Scope::Private);
    }

    #[test]
    fn a_rule_that_is_no_host_is_refused() {
        for text in [
            "",
            "https://a.com",
            "a.com/b",
            "a.com:0",
            "a*.com",
            "*.1.2.3.4",
            "::1",
        ] {
            assert!(text.parse::<HostRule>().is_err(), "{text}");
        }
    }
}
