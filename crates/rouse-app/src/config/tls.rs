//! `[tls]`: where the certificate of `listen` comes from.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rouse_config::{ConfigPath, Problem};
use rustls::{
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use serde::Deserialize;
use url::Url;

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";

const NO_CERTIFICATE: &str = "holds no whole PEM certificate; it is often fullchain.pem";
const NO_KEY: &str = "holds no PEM private key without a password; it is often privkey.pem";

/// `[tls]`, as it is written.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsKeys {
    /// With this table, Rouse gets and renews a certificate for the name in `public_url`, and so
    /// accepts the authority's terms. `listen` is then `0.0.0.0:443` by default.
    pub(super) acme: Option<AcmeKeys>,
    /// The PEM file with the certificate chain, if you get certificates yourself.
    certificate: Option<ConfigPath>,
    /// The PEM file with the certificate's private key.
    key: Option<ConfigPath>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AcmeKeys {
    /// The address at which the certificate authority can write to you.
    email: String,
    /// The URL of the authority's ACME directory.
    #[schemars(with = "Option<rouse_config::schema::Url>", extend("default" = LETS_ENCRYPT))]
    directory: Option<Url>,
    /// A PEM file with the root certificate of `directory`, for a private authority.
    ca_file: Option<ConfigPath>,
}

/// A checked `[tls]`.
pub(crate) enum Tls {
    Files(TlsFiles),
    Acme(Acme),
}

/// Which certificate to get, and from whom.
#[derive(Clone)]
pub(crate) struct Acme {
    pub(crate) name: String,
    pub(crate) email: String,
    pub(crate) directory: Url,
    ca_file: Option<PathBuf>,
}

impl TlsKeys {
    pub(super) fn check(&self, base_dir: &Path, public_url: Option<&Url>) -> Result<Tls, Problem> {
        match (&self.acme, &self.certificate, &self.key) {
            (Some(acme), None, None) => acme.check(base_dir, public_url).map(Tls::Acme),
            (None, Some(certificate), Some(key)) => Ok(Tls::Files(TlsFiles {
                certificate: certificate.resolve(base_dir),
                key: key.resolve(base_dir),
            })),
            _ => Err(Problem::new(
                ["tls"],
                "needs either `acme`, or both `certificate` and `key`",
            )),
        }
    }
}

impl AcmeKeys {
    fn check(&self, base_dir: &Path, public_url: Option<&Url>) -> Result<Acme, Problem> {
        let problem =
            |key: &[&str], reason| Problem::new(["tls", "acme"].iter().chain(key), reason);
        let name = public_url
            .filter(|url| url.scheme() == "https")
            .and_then(Url::domain);
        let name = name.ok_or_else(|| {
            problem(&[], r#"needs a `public_url` with https and a domain name, like "https://events.example.com""#)
        })?;
        let parts = self.email.split_once('@');
        if !parts.is_some_and(|it| !it.0.is_empty() && it.1.contains('.'))
            || self.email.contains([' ', ',', '?'])
        {
            return Err(problem(
                &["email"],
                r#"expected one address, like "ops@example.com""#,
            ));
        }
        let directory = self.directory.as_ref().map_or(LETS_ENCRYPT, Url::as_str);
        Ok(Acme {
            name: name.trim_end_matches('.').into(),
            email: self.email.clone(),
            directory: rouse_auth::secure_url(directory)
                .map_err(|it| problem(&["directory"], it))?,
            ca_file: self.ca_file.as_ref().map(|it| it.resolve(base_dir)),
        })
    }
}

impl Acme {
    pub(crate) fn authority(&self) -> &str {
        self.directory.host_str().unwrap_or_default()
    }

    /// The roots in `ca_file`, which take the place of the system's.
    pub(crate) fn own_roots(&self) -> Result<Option<Vec<reqwest::Certificate>>, Problem> {
        let read = |path: &PathBuf| {
            let text = fs::read(path).map_err(|error| format!("cannot be read: {error}"));
            let roots = text.and_then(|text| {
                let roots = reqwest::Certificate::from_pem_bundle(&text).ok();
                roots
                    .filter(|it| !it.is_empty())
                    .ok_or("holds no PEM certificate".into())
            });
            roots.map_err(|it| {
                Problem::new(
                    ["tls", "acme", "ca_file"],
                    format!("{} {it}", path.display()),
                )
            })
        };
        self.ca_file.as_ref().map(read).transpose()
    }
}

/// The paths of the two PEM files.
#[derive(Clone)]
pub(crate) struct TlsFiles {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

impl TlsFiles {
    pub(crate) fn load(&self) -> Result<CertifiedKey, Problem> {
        let certificate = PemFile("certificate", &self.certificate);
        let key = PemFile("key", &self.key);
        let text = certificate.read()?;
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain = chain.ok_or_else(|| certificate.problem(NO_CERTIFICATE))?;
        // The parser's own message may quote the key.
        let parsed = PrivateKeyDer::from_pem_slice(key.read()?.as_bytes());
        let parsed = parsed.map_err(|_| key.problem(NO_KEY))?;
        let mismatch = "cannot be used with the first certificate in `tls.certificate`";
        CertifiedKey::from_der(chain, parsed, &default_provider())
            .map_err(|error| key.problem(&format!("{mismatch}: {error}")))
    }
}

/// A key of `[tls]`, and its path.
struct PemFile<'a>(&'a str, &'a Path);

impl PemFile<'_> {
    fn read(&self) -> Result<String, Problem> {
        let bytes =
            fs::read(self.1).map_err(|it| self.problem(&format!("cannot be read: {it}")))?;
        rouse_config::decode_text(&bytes)
            .map_err(|_| self.problem("is not text; convert it to PEM, in UTF-8"))
    }

    fn problem(&self, what: &str) -> Problem {
        Problem::new(["tls", self.0], format!("{} {what}", self.1.display()))
    }
}
