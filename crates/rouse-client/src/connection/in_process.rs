//! The transport to a server in this process.
//!
//! Each message goes through its JSON, so that both sides see what they would see over a pipe. Only
//! an event's data is passed as it is, since rmcp would copy it for each type that it tries.

use std::io;

use rmcp::model::{JsonRpcMessage, ServerJsonRpcMessage, ServerNotification};
use rmcp::service::{RxJsonRpcMessage, ServiceRole, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::{RoleClient, RoleServer};
use rouse_protocol::method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::mpsc;

/// How many messages may be on their way in each direction.
const CAPACITY: usize = 32;

/// One side's end of the transport.
pub(super) struct End<R: ServiceRole> {
    /// `None` once it is closed.
    sender: Option<mpsc::Sender<TxJsonRpcMessage<R>>>,
    receiver: mpsc::Receiver<RxJsonRpcMessage<R>>,
    as_received: fn(TxJsonRpcMessage<R>) -> serde_json::Result<TxJsonRpcMessage<R>>,
}

pub(super) fn pair() -> (End<RoleClient>, End<RoleServer>) {
    let (to_server, from_client) = mpsc::channel(CAPACITY);
    let (to_client, from_server) = mpsc::channel(CAPACITY);
    let client = End::<RoleClient> {
        sender: Some(to_server),
        receiver: from_server,
        as_received: through_json,
    };
    let server = End::<RoleServer> {
        sender: Some(to_client),
        receiver: from_client,
        as_received: through_json_but_for_data,
    };
    (client, server)
}

fn through_json<T: Serialize + DeserializeOwned>(message: T) -> serde_json::Result<T> {
    serde_json::from_slice(&serde_json::to_vec(&message)?)
}

fn through_json_but_for_data(
    mut message: ServerJsonRpcMessage,
) -> serde_json::Result<ServerJsonRpcMessage> {
    let data = event_data(&mut message).map(Value::take);
    let mut message = through_json(message)?;
    if let Some((place, data)) = event_data(&mut message).zip(data) {
        *place = data;
    }
    Ok(message)
}

fn event_data(message: &mut ServerJsonRpcMessage) -> Option<&mut Value> {
    let JsonRpcMessage::Notification(envelope) = message else {
        return None;
    };
    match &mut envelope.notification {
        ServerNotification::CustomNotification(it) if it.method == method::EVENT => {
            it.params.as_mut()?.get_mut("data")
        }
        _ => None,
    }
}

impl<R: ServiceRole> Transport<R> for End<R> {
    type Error = io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<R>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let (sender, message) = (self.sender.clone(), (self.as_received)(message));
        async move {
            let sender = sender.ok_or(io::ErrorKind::NotConnected)?;
            let sent = sender.send(message?).await;
            sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
        }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<R>> {
        self.receiver.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        self.sender = None;
        Ok(())
    }
}
