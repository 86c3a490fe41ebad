//! `postgres://user:password@host/database?sslmode=…`, as libpq reads it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rouse_net::tls::{Check, Tls};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Where a database is, and how to sign in to it. It is shown without its password.
#[derive(Clone, PartialEq)]
pub struct Address {
    pub(super) config: Config,
    pub(super) tls: Tls,
    /// From `options`. It is set after connecting, since a pooler refuses or ignores `options`.
    pub(super) search_path: Option<String>,
    /// The URL says that it leads to a pooler.
    pub(super) is_pooled: bool,
}

/// Why a URL is not a valid [`Address`]. It quotes nothing that could be part of a password.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidAddress(String);

impl Address {
    /// The absolute path of `sslkey`.
    pub fn key_file(&self) -> Option<std::path::PathBuf> {
        std::path::absolute(self.tls.key.as_ref()?).ok()
    }
}

impl FromStr for Address {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let text = text.trim();
        if !text.starts_with("postgres://") && !text.starts_with("postgresql://") {
            return Err(InvalidAddress(
                "expected a URL like postgres://user:password@host/database; leave the key out to \
                 use SQLite in `data_dir`"
                    .into(),
            ));
        }
        // tokio-postgres does not know the `verify-*` modes or the certificate parameters.
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        let (mut tls, mut mode, mut rest) = (Tls::default(), None, Vec::new());
        let (mut options, mut is_pooled) = (String::new(), false);
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match key {
                "sslmode" => mode = Some(value),
                "sslrootcert" => tls.roots = Some(value.into()),
                "sslcert" => tls.certificate = Some(value.into()),
                "sslkey" => tls.key = Some(value.into()),
                "options" => options = value,
                "pgbouncer" if value == "true" => is_pooled = true,
                // Ignore libpq's parameters whose values change nothing here.
                "gssencmode" if value != "require" => {}
                "client_encoding" if value.replace('-', "").eq_ignore_ascii_case("utf8") => {}
                _ => {
                    // The driver would take all before an @ for the user's name.
                    let pair = pair.replace('@', "%40");
                    if format!("postgres://?{pair}").parse::<Config>().is_err() {
                        // If a password has an unescaped ? or &, this key may be part of it.
                        let may_be_secret = query.contains('@') || query.contains("password=");
                        return Err(unusable((!may_be_secret).then_some(key)));
                    }
                    rest.push(pair);
                }
            }
        }
        let config = format!("{base}?{}", rest.join("&")).parse::<Config>();
        let mut config = config.map_err(|_| malformed())?;
        if base.matches('@').count() > 1 || base.contains('#') {
            return Err(malformed());
        }
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(InvalidAddress(
                "name the server's host, or its socket's folder as in `?host=/run/postgresql`"
                    .into(),
            ));
        }
        if tls.certificate.is_some() != tls.key.is_some() {
            return Err(InvalidAddress("`sslcert` and `sslkey` go together".into()));
        }
        choose_tls(&mut config, &mut tls, mode.as_deref())?;
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_application_name().is_none() {
            config.application_name("rouse");
        }
        let (search_path, options) = take_search_path(&options);
        if !options.is_empty() {
            config.options(options);
        }
        Ok(Self {
            config,
            tls,
            search_path,
            is_pooled,
        })
    }
}

/// Splits `options` into the value of `search_path` and the rest. As on the server, spaces separate
/// the words, and a backslash escapes the next character.
fn take_search_path(options: &str) -> (Option<String>, String) {
    let (mut words, mut characters) = (vec![String::new()], options.chars());
    while let Some(character) = characters.next() {
        let last = words.len() - 1;
        match character {
            '\\' => words[last].extend(characters.next()),
            // The setting may be a word of its own.
            space if space.is_ascii_whitespace() && words[last] == "-c" => {}
            space if space.is_ascii_whitespace() => words.push(String::new()),
            other => words[last].push(other),
        }
    }
    let (mut search_path, mut rest) = (None, Vec::new());
    for word in words.iter().filter(|word| !word.is_empty()) {
        let (name, value) = word.split_once('=').unwrap_or_default();
        match name.to_ascii_lowercase().replace('-', "_").as_str() {
            "_csearch_path" | "__search_path" => search_path = Some(value.to_owned()),
            _ => rest.push(word.replace('\\', r"\\").replace(' ', r"\ ")),
        }
    }
    (search_path, rest.join(" "))
}

const ESCAPES: &str = "In a password, write @ as %40, ? as %3F, & as %26, # as %23 and % as %25";

fn malformed() -> InvalidAddress {
    InvalidAddress(format!("this is no PostgreSQL URL. {ESCAPES}"))
}

fn unusable(parameter: Option<&str>) -> InvalidAddress {
    InvalidAddress(match parameter {
        None => format!("a parameter is unknown or has a wrong value. {ESCAPES}"),
        Some("schema") => "write `schema=NAME` as `options=-csearch_path%3DNAME`".into(),
        Some("ssl" | "sslaccept") => "use `sslmode` to say how TLS is used".into(),
        Some(key) => format!("the parameter {key:?} is unknown or has a wrong value; remove it"),
    })
}

/// Unlike libpq, a server on another machine has to prove who it is, unless the URL says otherwise.
fn choose_tls(
    config: &mut Config,
    tls: &mut Tls,
    mode: Option<&str>,
) -> Result<(), InvalidAddress> {
    let is_local = config.get_hostaddrs().iter().all(|it| it.is_loopback())
        && config.get_hosts().iter().all(|host| match host {
            Host::Tcp(name) => rouse_net::is_loopback_host(name),
            Host::Unix(_) => true,
        });
    let has_roots = tls.roots.is_some();
    let system = tls.roots.take_if(|roots| roots.as_os_str() == "system");
    let lenient = match (system, has_roots) {
        (Some(_), _) => Check::IssuerAndName,
        (None, true) => Check::Issuer,
        (None, false) => Check::Nothing,
    };
    let (ssl_mode, check) = match mode {
        None if is_local && !has_roots => (SslMode::Prefer, Check::Nothing),
        None | Some("verify-full") => (SslMode::Require, Check::IssuerAndName),
        // Anyone can get a certificate from the system's roots, so the name must be checked too.
        Some("verify-ca") if tls.roots.is_none() => (SslMode::Require, Check::IssuerAndName),
        Some("verify-ca") => (SslMode::Require, Check::Issuer),
        Some("require") => (SslMode::Require, lenient),
        Some("prefer" | "allow") => (SslMode::Prefer, lenient),
        Some("disable") => (SslMode::Disable, Check::Nothing),
        Some(_) => {
            return Err(InvalidAddress(
                "`sslmode` is one of verify-full, verify-ca, require, prefer and disable".into(),
            ));
        }
    };
    config.ssl_mode(ssl_mode);
    tls.check = check;
    Ok(())
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let config = &self.config;
        let host = match config.get_hosts().first() {
            Some(Host::Tcp(name)) if name.contains(':') => format!("[{name}]"),
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => String::from_iter(config.get_hostaddrs().first().map(ToString::to_string)),
        };
        let port = config.get_ports().first().unwrap_or(&5432);
        let database = config
            .get_dbname()
            .or(config.get_user())
            .unwrap_or_default();
        write!(formatter, "postgres://{host}:{port}/{database}")
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_on_this_machine_goes_unchecked_by_default() {
        use {Check::*, SslMode::*};
        for (rest, expected) in [
            ("db.example/rouse", (Require, IssuerAndName)),
            ("localhost/rouse", (Prefer, Nothing)),
            ("[::1]:5433/rouse", (Prefer, Nothing)),
            ("/rouse?host=/run/postgresql", (Prefer, Nothing)),
            ("localhost,db.example/rouse", (Require, IssuerAndName)),
            (
                "localhost/rouse?hostaddr=192.0.2.1",
                (Require, IssuerAndName),
            ),
            ("db.example/rouse?sslmode=require", (Require, Nothing)),
            (
                "db.example/rouse?sslmode=require&sslrootcert=ca.pem",
                (Require, Issuer),
            ),
            (
                "db.example/rouse?sslmode=require&sslrootcert=system",
                (Require, IssuerAndName),
            ),
            (
                "db.example/rouse?sslmode=verify-ca",
                (Require, IssuerAndName),
            ),
            ("db.example/rouse?sslmode=disable", (Disable, Nothing)),
        ] {
            let address: Address = format!("postgresql://ada@{rest}").parse().unwrap();
            let found = (address.config.get_ssl_mode(), address.tls.check);
            assert_eq!(found, expected, "{rest}");
        }
    }

    #[test]
    fn neither_an_address_nor_its_error_shows_the_password() {
        let address: Address = " postgres://ada:hunter%402@db.example/shop\n"
            .parse()
            .unwrap();
        assert_eq!(address.config.get_password(), Some(&b"hunter@2"[..]));
        assert_eq!(format!("{address:?}"), "postgres://db.example:5432/shop");
        for wrong in [
            "mysql://ada:hunter@db.example/shop",
            "postgres://ada:x@hunter@db.example/shop",
            "postgres://ada:x?hunter=1@db.example/shop",
            "postgres://db.example/shop?password=x&hunter=1",
            "postgres://ada:hunter@db.example/shop?sslmode=hunter",
            "postgres://ada:hunter@db.example/shop?sslcert=me.pem",
            "postgres://ada:hunter@/shop",
        ] {
            let error = wrong.parse::<Address>().unwrap_err().to_string();
            assert!(!error.contains("hunter"), "{error}");
        }
    }

    #[test]
    fn the_search_path_is_taken_out_of_the_options_however_it_is_written() {
        for (options, search_path, rest) in [
            ("-csearch_path%3Dshop", Some("shop"), None),
            ("-c%20search_path=a,b", Some("a,b"), None),
            (
                "--search-path=a%20-c%20jit=off",
                Some("a"),
                Some("-cjit=off"),
            ),
            (r#"-csearch_path="a\%20b""#, Some(r#""a b""#), None),
            (r"endpoint=a\%20b", None, Some(r"endpoint=a\ b")),
        ] {
            let url = format!("postgres://db.example/shop?options={options}");
            let address: Address = url.parse().unwrap();
            assert_eq!(address.search_path.as_deref(), search_path);
            assert_eq!(address.config.get_options(), rest);
        }
    }

    #[test]
    fn an_at_sign_in_a_parameter_is_part_of_its_value() {
        let url = "postgres://db.example/shop?user=ada@corp&password=hunter@2";
        let address: Address = url.parse().unwrap();
        assert_eq!(address.config.get_user(), Some("ada@corp"));
        assert_eq!(address.config.get_password(), Some(&b"hunter@2"[..]));
        assert_eq!(address.to_string(), "postgres://db.example:5432/shop");
    }

    #[test]
    fn a_parameter_of_another_program_is_named_with_its_remedy() {
        let parse = |query| format!("postgres://ada:x@db.example/shop?{query}").parse::<Address>();
        assert!(parse("gssencmode=disable&client_encoding=UTF-8&pgbouncer=true").is_ok());
        for (query, expected) in [
            ("schema=public", "search_path"),
            ("ssl=true", "sslmode"),
            ("connection_limit=5", "\"connection_limit\""),
            ("connect_timeout=soon", "\"connect_timeout\""),
            ("gssencmode=require", "\"gssencmode\""),
        ] {
            let error = parse(query).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
