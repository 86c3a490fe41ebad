//! TLS on `listen`, with a certificate that may be replaced at any time.
//!
//! The certificate comes from [`files`], or from a certificate authority by [`acme`].

mod acme;
mod files;
mod order;

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use rouse_config::Problem;
use rouse_store::Store;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs::default_provider,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

use crate::config::Tls;

/// The protocol that a certificate authority asks for when it checks the name (RFC 8737).
const ACME_PROTOCOL: &[u8] = b"acme-tls/1";

/// The certificates that are served now. With none, a handshake fails.
#[derive(Debug, Default)]
pub(super) struct Certificates {
    current: ArcSwapOption<CertifiedKey>,
    challenge: ArcSwapOption<CertifiedKey>,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        match hello
            .alpn()
            .is_some_and(|mut all| all.any(|it| it == ACME_PROTOCOL))
        {
            true => self.challenge.load_full(),
            false => self.current.load_full(),
        }
    }
}

impl Certificates {
    /// Loads the certificate that there is, and follows its renewals from then on.
    pub(super) async fn load(
        self: Arc<Self>,
        tls: &Tls,
        store: Option<&Store>,
    ) -> anyhow::Result<()> {
        match (tls, store) {
            (Tls::Files(files), _) => Ok(files::serve(files.clone(), self)?),
            (Tls::Acme(acme), Some(store)) => acme::serve(acme.clone(), store.clone(), self).await,
            (Tls::Acme(_), None) => {
                let reason = "needs a store, which [appwrite] alone has not; use certificate files";
                Err(Problem::new(["tls", "acme"], reason).into())
            }
        }
    }

    pub(super) fn acceptor(self: Arc<Self>) -> Result<TlsAcceptor, rustls::Error> {
        let mut config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), ACME_PROTOCOL.into()];
        Ok(Arc::new(config).into())
    }

    /// Gets and renews the certificate, if that is Rouse's job. Call it once `listen` is served,
    /// since the authority connects to it.
    pub(super) fn start_renewals(self: Arc<Self>, tls: Option<&Tls>, store: Option<&Store>) {
        if let (Some(Tls::Acme(acme)), Some(store)) = (tls, store) {
            tokio::spawn(acme::renew_for_ever(acme.clone(), store.clone(), self));
        }
    }
}
