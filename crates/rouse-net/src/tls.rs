//! TLS to a server that does not speak HTTP, such as a database, a queue or a mailbox.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    CryptoProvider, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Whom a client trusts, and how it proves who it is.
#[derive(Clone, Default, PartialEq)]
pub struct Tls {
    pub check: Check,
    /// The file of root certificates. `None` means the system's roots.
    pub roots: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// How much of the server's certificate is checked. These are libpq's three degrees.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Check {
    Nothing,
    Issuer,
    #[default]
    IssuerAndName,
}

/// Reads the files of `tls`, whose paths start at `base_dir`.
pub fn client_config(tls: &Tls, base_dir: &Path) -> Result<ClientConfig> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut pinned = Vec::new();
    let issuers: Option<Arc<dyn ServerCertVerifier>> = match (tls.check, &tls.roots) {
        (Check::Nothing, _) => None,
        (_, None) => Some(Arc::new(rustls_platform_verifier::Verifier::new(
            Arc::clone(&provider),
        )?)),
        (_, Some(file)) => {
            pinned = certificates(&base_dir.join(file))?;
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(pinned.iter().cloned());
            let provider = Arc::clone(&provider);
            Some(WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?)
        }
    };
    let verifier = Verifier {
        issuers,
        pinned,
        checks_name: tls.check == Check::IssuerAndName,
        provider: Arc::clone(&provider),
    };
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match tls.certificate.as_ref().zip(tls.key.as_ref()) {
        None => config.with_no_client_auth(),
        Some((certificate, key)) => {
            let file = base_dir.join(key);
            let key = PrivateKeyDer::from_pem_file(&file)
                .map_err(|_| format!("cannot read a private key from {}", file.display()))?;
            config.with_client_auth_cert(certificates(&base_dir.join(certificate))?, key)?
        }
    })
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    let cause = match read {
        Ok(found) if !Vec::is_empty(&found) => return Ok(found),
        Ok(_) => "it holds none".to_owned(),
        Err(cause) => cause.to_string(),
    };
    Err(format!("cannot read certificates from {}: {cause}", file.display()).into())
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate.
    issuers: Option<Arc<dyn ServerCertVerifier>>,
    /// Certificates that are accepted as they are, since webpki refuses a self-signed one.
    pinned: Vec<CertificateDer<'static>>,
    checks_name: bool,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> std::result::Result<ServerCertVerified, rustls::Error> {
        let issuers = self.issuers.as_ref();
        let Some(issuers) = issuers.filter(|_| !self.pinned.contains(certificate)) else {
            return Ok(ServerCertVerified::assertion());
        };
        // The name is checked last, so a name error means that the rest is valid.
        match issuers.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls12_signature(message, certificate, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> std::result::Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        // webpki reads only version 3, and the usual `openssl x509 -req` makes version 1.
        let key = Certificate::from_der(certificate)
            .and_then(|it| it.tbs_certificate.subject_public_key_info.to_der());
        match key {
            Ok(key) => {
                verify_tls13_signature_with_raw_key(message, &key.into(), signature, algorithms)
            }
            Err(_) => verify_tls13_signature(message, certificate, signature, algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        (self.provider.signature_verification_algorithms).supported_schemes()
    }
}
