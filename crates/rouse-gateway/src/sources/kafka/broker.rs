//! One connection to one broker.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    self, ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader, SaslAuthenticateRequest,
    SaslHandshakeRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use rsasl::prelude::{Mechname, SASLClient, SASLConfig};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

use super::{Config, Mechanism};
use crate::polling::{FailureKind, PollError};

const TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_REPLY: u32 = 128 << 20;

type Error = Box<dyn std::error::Error + Send + Sync>;

trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

/// The library has this trait only with its code for brokers, which would double its build.
pub(super) trait Request: Encodable + HeaderVersion + Sync {
    const KEY: ApiKey;
    type Response: Decodable + HeaderVersion;
}

macro_rules! requests {
    ($($key:ident: $request:ident => $response:ident,)*) => {$(
        impl Request for messages::$request {
            const KEY: ApiKey = ApiKey::$key;
            type Response = messages::$response;
        }
    )*};
}

requests! {
    ApiVersions: ApiVersionsRequest => ApiVersionsResponse,
    Fetch: FetchRequest => FetchResponse,
    ListOffsets: ListOffsetsRequest => ListOffsetsResponse,
    Metadata: MetadataRequest => MetadataResponse,
    SaslAuthenticate: SaslAuthenticateRequest => SaslAuthenticateResponse,
    SaslHandshake: SaslHandshakeRequest => SaslHandshakeResponse,
}

/// A broker's host and port.
pub(super) type Address = (String, u16);

pub(super) struct Broker {
    place: String,
    stream: Box<dyn Io>,
    versions: Vec<ApiVersion>,
    is_signed_in: bool,
    /// When the broker's sign-in is about to end.
    pub expires: Option<Instant>,
}

impl Broker {
    pub(super) async fn connect(
        config: &Config,
        tls: Option<Arc<rustls::ClientConfig>>,
        (host, port): &Address,
    ) -> Result<Self, PollError> {
        let place = format!("{host}:{port}");
        let failed = |cause: &dyn Display| {
            FailureKind::Transient.because(format!("cannot connect to {place}: {cause}"))
        };
        let open = async {
            let plain = TcpStream::connect((host.as_str(), *port)).await?;
            plain.set_nodelay(true)?;
            let Some(tls) = tls else {
                return Ok::<Box<dyn Io>, Error>(Box::new(plain));
            };
            let secure = TlsConnector::from(tls)
                .connect(host.clone().try_into()?, plain)
                .await;
            Ok(Box::new(secure.map_err(|error| {
                format!("{error}; check `tls` and `ca`")
            })?))
        };
        let stream = timeout(TIMEOUT / 3, open)
            .await
            .map_err(|_| failed(&"it does not answer"))?;
        let mut broker = Self {
            stream: stream.map_err(|error| failed(&error))?,
            place: place.clone(),
            versions: Vec::new(),
            is_signed_in: config.user.is_some(),
            expires: None,
        };
        let versions = broker.call(&ApiVersionsRequest::default(), 0).await;
        let versions =
            versions.map_err(|error| failed(&format!("{error}; does it need `tls = true`?")))?;
        broker.versions = versions.api_keys;
        if let Some((user, password)) = config.common().login() {
            broker
                .sign_in(config.mechanism, user, password)
                .await
                .map_err(|error| {
                    FailureKind::Permanent.because(format!(
                    "cannot sign in to {place}: {error}; check `user`, `password` and `mechanism`"
                ))
                })?;
        }
        Ok(broker)
    }

    async fn sign_in(
        &mut self,
        mechanism: Mechanism,
        user: String,
        password: String,
    ) -> Result<(), Error> {
        let name = match mechanism {
            Mechanism::Plain => "PLAIN",
            Mechanism::ScramSha256 => "SCRAM-SHA-256",
            Mechanism::ScramSha512 => "SCRAM-SHA-512",
        };
        let offer = self
            .call(
                &SaslHandshakeRequest::default().with_mechanism(name.into()),
                1,
            )
            .await?;
        if offer.error_code != 0 {
            return Err(format!("it does not take {name}, but {:?}", offer.mechanisms).into());
        }
        let client = SASLClient::new(SASLConfig::with_credentials(None, user, password)?);
        let mut session = client.start_suggested(&[Mechname::parse(name.as_bytes())?])?;
        let mut challenge = None::<Bytes>;
        loop {
            let mut answer = Vec::new();
            let state = session
                .step(challenge.as_deref(), &mut answer)
                .map_err(|error| error.to_string())?;
            if state.has_sent_message() {
                let request = SaslAuthenticateRequest::default().with_auth_bytes(answer.into());
                let reply = self.call(&request, 1).await?;
                if reply.error_code != 0 {
                    return Err(reply
                        .error_message
                        .as_deref()
                        .unwrap_or("it refuses")
                        .into());
                }
                let lifetime = u64::try_from(reply.session_lifetime_ms)
                    .ok()
                    .filter(|it| *it > 0);
                self.expires = lifetime
                    .and_then(|it| Instant::now().checked_add(Duration::from_millis(it / 2)));
                challenge = Some(reply.auth_bytes);
            }
            if state.is_finished() {
                return Ok(());
            }
        }
    }

    /// Sends the request in the version `newest`, or in the newest that the broker knows.
    pub(super) async fn ask<R: Request>(
        &mut self,
        request: &R,
        newest: i16,
    ) -> Result<R::Response, PollError> {
        let known = self.versions.iter().find(|it| it.api_key == R::KEY as i16);
        let version = known.map_or(newest, |it| newest.min(it.max_version));
        let reply = self.call(request, version).await;
        reply.map_err(|error| {
            // A broker that wants a sign-in only hangs up.
            let hint = match R::KEY == ApiKey::Metadata && !self.is_signed_in {
                true => "; does it need `user` and `password`?",
                false => "",
            };
            FailureKind::Transient.because(format!("{} did not answer: {error}{hint}", self.place))
        })
    }

    /// Only one request is under way at a time, and a connection is dropped after an error.
    async fn call<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response, Error> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY as i16)
            .with_request_api_version(version)
            .with_client_id(Some("rouse".into()));
        let mut frame = vec![0; 4];
        header.encode(&mut frame, R::header_version(version))?;
        request.encode(&mut frame, version)?;
        let length = u32::try_from(frame.len() - 4)?;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        let exchange = async {
            self.stream.write_all(&frame).await?;
            self.stream.flush().await?;
            let length = self.stream.read_u32().await?;
            if length > LARGEST_REPLY {
                return Err(Error::from(
                    "its reply is not Kafka's, or is larger than 128 MiB",
                ));
            }
            let mut reply = vec![0; length as usize];
            self.stream.read_exact(&mut reply).await?;
            Ok(Bytes::from(reply))
        };
        let mut reply = timeout(TIMEOUT, exchange)
            .await
            .map_err(|_| "the time ran out")??;
        ResponseHeader::decode(&mut reply, R::Response::header_version(version))?;
        Ok(R::Response::decode(&mut reply, version)?)
    }
}
