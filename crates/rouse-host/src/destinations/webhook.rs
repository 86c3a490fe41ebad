//! The `webhook` destination: JSON, signed as Standard Webhooks says.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use rouse_config::Secret;
use rouse_protocol::{SigningSecret, signing::Message};

use super::{Attempt, Failure, Fault, http::Endpoint};
use crate::{config::SecretUrl, journal::Delivery};

pub(super) struct Webhook {
    endpoint: Endpoint,
    secret: SigningSecret,
    headers: BTreeMap<String, Secret>,
}

impl Webhook {
    pub(super) fn new(
        url: &SecretUrl,
        secret: SigningSecret,
        headers: BTreeMap<String, Secret>,
        timeout: Duration,
    ) -> Self {
        let mut endpoint = Endpoint::new(url.expose().clone(), timeout);
        endpoint.hide(&secret.expose());
        (headers.values()).for_each(|value| endpoint.hide(value.expose()));
        Self {
            endpoint,
            secret,
            headers,
        }
    }

    pub(super) async fn send(&self, delivery: &Delivery) -> Result<Attempt, Failure> {
        let body = delivery.parcel.content.record_with_data().to_string();
        let (id, now) = (&delivery.id, Timestamp::now().as_second());
        let signature = self.secret.sign(&Message::new(id, now, body.as_bytes()));
        let reply = self.endpoint.post(body, |mut request| {
            for (name, value) in &self.headers {
                request = request.header(name, value.expose());
            }
            request
                .header("webhook-id", id)
                .header("webhook-timestamp", now)
                .header("webhook-signature", signature)
        });
        let reply = reply.await?;
        let fault = match reply.usual_fault() {
            // The owner's own endpoint gives a 404 or a 401 for a moment while it is deployed.
            Some(Fault::Broken) if reply.status != 410 => Some(Fault::Unclear),
            fault => fault,
        };
        Ok(reply.judge(fault, Duration::ZERO, None))
    }
}
