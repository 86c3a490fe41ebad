//! What the store knows of the certificate that Rouse gets by ACME.

use jiff::Timestamp;
use rouse_auth::keys::ServerKey;
use rouse_store::{Result, Store, Tx, params};
use rustls::{
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use serde::{Deserialize, Serialize};
use x509_cert::{der::Decode, time::Time};

use crate::config::Acme;

/// A certificate with its chain and its key.
pub(crate) struct Certificate {
    pub(crate) key: CertifiedKey,
    pub(crate) starts: Timestamp,
    pub(crate) expires: Timestamp,
}

/// Why the last attempt failed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Failure {
    pub(crate) text: String,
    /// When the owner last got a notice of it.
    pub(crate) told: Option<Timestamp>,
}

impl Certificate {
    /// It does not check that the key fits, since rustls cannot parse a challenge's certificate.
    pub(crate) fn read(pem: &str) -> Option<Self> {
        let chain = CertificateDer::pem_slice_iter(pem.as_bytes());
        let chain: Vec<_> = chain.collect::<Result<_, _>>().ok()?;
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()?;
        let key = default_provider().key_provider.load_private_key(key).ok()?;
        let (starts, expires) = validity(chain.first()?)?;
        Some(Self {
            key: CertifiedKey::new(chain, key),
            starts,
            expires,
        })
    }

    /// When two thirds of its life have passed.
    pub(crate) fn renewal(&self) -> Timestamp {
        self.expires - self.starts.duration_until(self.expires) / 3
    }
}

/// When a certificate in DER starts and expires.
pub(crate) fn validity(der: &[u8]) -> Option<(Timestamp, Timestamp)> {
    let validity = x509_cert::Certificate::from_der(der)
        .ok()?
        .tbs_certificate
        .validity;
    let time = |time: Time| {
        Timestamp::UNIX_EPOCH
            .checked_add(time.to_unix_duration())
            .ok()
    };
    time(validity.not_before).zip(time(validity.not_after))
}

/// A certificate from another authority, such as a staging one, does not count.
pub(crate) fn place(acme: &Acme) -> ServerKey {
    let (kind, name) = ("certificate", format!("{} {}", acme.directory, acme.name));
    ServerKey { kind, name }
}

pub(crate) async fn current(store: &Store, acme: &Acme) -> Result<Option<Certificate>> {
    let place = place(acme);
    let pem = store.read(move |tx| place.get(tx)).await?;
    Ok(pem.as_deref().and_then(Certificate::read))
}

/// `expires` is that of the certificate that is being served.
pub(crate) fn explain_failure(acme: &Acme, expires: Option<Timestamp>, cause: &str) -> String {
    let state = match expires {
        None => "HTTPS does not work until there is one".into(),
        Some(time) if time <= Timestamp::now() => format!("The old one expired at {time:.0}"),
        Some(time) => format!("The old one is served until it expires at {time:.0}"),
    };
    let (name, cause) = (&acme.name, rouse_text::truncate(cause, 1000));
    format!("Rouse cannot get a certificate for {name}: {cause}. {state}. Rouse keeps trying.")
}

impl Failure {
    pub(crate) fn get(tx: &Tx<'_>) -> Result<Option<Self>> {
        tx.query_opt("SELECT failure FROM certificate_failure", &[], |row| {
            row.json(0)
        })
    }

    pub(crate) fn set(&self, tx: &Tx<'_>) -> Result<()> {
        let sql = "INSERT INTO certificate_failure (id, failure) VALUES (1, ?1)
                   ON CONFLICT (id) DO UPDATE SET failure = excluded.failure";
        tx.execute(sql, params![serde_json::json!(self).to_string()])?;
        tx.announce_change()
    }

    pub(crate) fn clear(tx: &Tx<'_>) -> Result<()> {
        tx.execute("DELETE FROM certificate_failure", &[]).map(drop)
    }
}
