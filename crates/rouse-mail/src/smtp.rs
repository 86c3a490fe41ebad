//! One SMTP session.

use std::path::Path;
use std::time::Duration;

use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{
    AsyncSmtpConnection, Certificate, CertificateStore, TlsParameters,
};
use lettre::transport::smtp::extension::ClientId;
use tokio::time::timeout;

use crate::account::{Account, Proof};
use crate::error::{Error, ErrorKind};
use crate::letter::Letter;

const TIMEOUT: Duration = Duration::from_secs(30);
/// A server may check a message for a while before it answers.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// A session that has signed in.
pub struct Smtp {
    connection: AsyncSmtpConnection,
    place: String,
}

fn tls(account: &Account, base_dir: &Path) -> Result<TlsParameters, Error> {
    let build = || {
        let mut tls = TlsParameters::builder(account.server.host.clone());
        if let Some(file) = &account.ca {
            let roots = Certificate::from_pem(&std::fs::read(file.resolve(base_dir))?)?;
            tls = tls
                .certificate_store(CertificateStore::None)
                .add_root_certificate(roots);
        }
        Ok::<_, Box<dyn std::error::Error>>(tls.build_rustls()?)
    };
    build().map_err(|error| {
        ErrorKind::Broken.because(format!("cannot set up TLS: {error}; check `ca`"))
    })
}

async fn sign_in(account: &Account, base_dir: &Path) -> Result<AsyncSmtpConnection, Error> {
    let (server, name) = (&account.server, ClientId::default());
    let down = |error| ErrorKind::Down.because(format!("cannot connect to {server}: {error}"));
    let implicit = server
        .is_implicit_tls
        .then(|| tls(account, base_dir))
        .transpose()?;
    let address = (server.host.as_str(), server.port);
    let connection =
        AsyncSmtpConnection::connect_tokio1(address, Some(TIMEOUT), &name, implicit, None);
    let mut connection = connection.await.map_err(down)?;
    if account.needs_starttls() {
        connection
            .starttls(tls(account, base_dir)?, &name)
            .await
            .map_err(down)?;
    }
    if let Some(login) = &account.login {
        let mechanisms: &[_] = match login.proof {
            Proof::Password(_) => &[Mechanism::Plain, Mechanism::Login],
            Proof::OAuth(_) => &[Mechanism::Xoauth2],
        };
        let credentials = Credentials::new(login.user.clone(), login.secret().await?);
        connection
            .auth(mechanisms, &credentials)
            .await
            .map_err(|error| match error.is_permanent() || error.is_client() {
                true => ErrorKind::Broken.because(format!(
                    "{server} refuses to sign {} in: {error}",
                    login.user
                )),
                false => down(error),
            })?;
    }
    Ok(connection)
}

impl Smtp {
    pub async fn connect(account: &Account, base_dir: &Path) -> Result<Self, Error> {
        let place = account.server.to_string();
        let silent =
            |_| ErrorKind::Down.because(format!("{place} does not answer; does it need smtps://?"));
        let connection = timeout(TIMEOUT, sign_in(account, base_dir))
            .await
            .map_err(silent)??;
        Ok(Self { connection, place })
    }

    pub async fn send(mut self, letter: &Letter<'_>) -> Result<(), Error> {
        let ((_, message), place) = (letter.compose(false)?, &self.place);
        let bytes = message.formatted();
        let sent = timeout(
            MESSAGE_TIMEOUT,
            self.connection.send(message.envelope(), &bytes),
        )
        .await;
        match sent {
            Ok(Ok(_)) => {
                // The mail has arrived, whatever becomes of this.
                let _ = timeout(Duration::from_secs(1), self.connection.quit()).await;
                Ok(())
            }
            Ok(Err(error)) if error.is_transient() => {
                Err(ErrorKind::Deferred.because(format!("{place} says: {error}")))
            }
            Ok(Err(error)) if error.is_permanent() || error.is_client() => {
                Err(ErrorKind::Refused.because(format!("{place} says: {error}")))
            }
            _ => Err(ErrorKind::Refused.because(format!(
                "the mail may or may not have been sent: {place} stopped answering"
            ))),
        }
    }
}
