//! A subscription in any mode, for the rules that hold in all of them.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use rouse_protocol::{DeliveryMode, method};
use tokio::time::{Instant, sleep};

use crate::{
    check::Check,
    finding::{Finding, Seen, Step},
    listener::{Delivery, Manner, distinct},
    rule::Rule,
    rules,
    subject::Subject,
    webhook::Webhook,
    wire::{Reply, Request},
};

/// The heartbeat that is suggested, so that tests need not wait long for one.
pub(crate) const HEARTBEAT_MS: u64 = 500;
const SHORTEST_POLL_WAIT: Duration = Duration::from_millis(250);
/// How many pages are asked for in a row, and how many polled events are kept.
pub(crate) const MAX_PAGES: usize = 100;
const MAX_EVENTS: usize = 1000;

pub(crate) struct Ear<'a> {
    check: &'a Check,
    pub(crate) mode: DeliveryMode,
    /// The first poll's result, the stream's `active`, or the result of subscribing.
    pub(crate) start: Seen,
    pub(crate) channel: Channel<'a>,
}

pub(crate) enum Channel<'a> {
    Poll(Poller),
    Push(Arc<Reply>),
    Webhook(Webhook<'a>),
}

pub(crate) struct Poller {
    request: Request,
    /// The last result, and all events so far.
    state: Mutex<(Seen, Vec<Seen>)>,
}

impl Poller {
    pub(crate) fn next_request(&self) -> Request {
        let cursor = self.state.lock().0["cursor"].clone();
        self.request
            .clone()
            .with("cursor", cursor)
            .without("maxAgeMs")
    }

    /// Polls until there is no more, and gives the last result.
    pub(crate) async fn catch_up(&self, check: &Check) -> Step<Seen> {
        for _ in 0..MAX_PAGES {
            let result = rules::poll_once(check, self.next_request()).await?;
            let (last, events) = &mut *self.state.lock();
            events.extend(result.items("events"));
            *last = result;
            if last["hasMore"] != true || events.len() > MAX_EVENTS {
                break;
            }
        }
        Ok(self.state.lock().0.clone())
    }
}

impl<'a> Ear<'a> {
    /// Subscribes as `selection` says, whatever its method.
    pub(crate) async fn open(
        check: &'a Check,
        mode: DeliveryMode,
        selection: Request,
    ) -> Step<Self> {
        let mut request = selection;
        let (start, channel) = match mode {
            DeliveryMode::Poll => {
                request.method = method::POLL;
                let start = rules::poll_once(check, request.clone()).await?;
                let state = Mutex::new((start.clone(), start.items("events")));
                (start, Channel::Poll(Poller { request, state }))
            }
            DeliveryMode::Push => {
                request.method = method::STREAM;
                let request = request.with("heartbeatMs", HEARTBEAT_MS);
                let (active, stream) = rules::open_stream(check, request).await?;
                (active, Channel::Push(stream))
            }
            _ => {
                let webhook = Webhook::new(check, request, Manner::Accept)?;
                (webhook.subscribe().await?, Channel::Webhook(webhook))
            }
        };
        Ok(Self {
            check,
            mode,
            start,
            channel,
        })
    }

    /// One in each of `modes`. A mode that cannot be opened is left out, and its rule says why.
    pub(crate) async fn open_all(
        check: &'a Check,
        modes: &[DeliveryMode],
        selection: Request,
    ) -> Vec<Self> {
        let mut ears = Vec::new();
        for &mode in modes {
            let rule = match mode {
                DeliveryMode::Poll => Rule::P1,
                DeliveryMode::Push => Rule::U2,
                _ => Rule::W2,
            };
            ears.extend(check.or_note(rule, Self::open(check, mode, selection.clone()).await));
        }
        ears
    }

    pub(crate) fn webhook(&self) -> Option<&Webhook<'a>> {
        match &self.channel {
            Channel::Webhook(webhook) => Some(webhook),
            _ => None,
        }
    }

    /// The occurrences so far, repeats included.
    pub(crate) fn events(&self) -> Vec<Seen> {
        match &self.channel {
            Channel::Poll(poller) => poller.state.lock().1.clone(),
            Channel::Push(stream) => stream.notifications(method::EVENT),
            Channel::Webhook(webhook) => events_among(&webhook.endpoint.deliveries()),
        }
    }

    pub(crate) fn ids(&self) -> Vec<String> {
        ids_of(&self.events())
    }

    /// The first occurrence that has one of `ids`.
    pub(crate) fn any_of(&self, ids: &[String]) -> Option<Seen> {
        let is_wanted = |event: &Seen| ids.iter().any(|id| event["eventId"] == **id);
        self.events().into_iter().find(is_wanted)
    }

    /// Waits until the ids of the events so far are `enough`. If not, it fails with `otherwise`.
    pub(crate) async fn hear(&self, enough: impl Fn(&[String]) -> bool, otherwise: &str) -> Step {
        let (wait, mut evidence) = (self.check.plan.wait, self.start.clone());
        let enough = |events: &[Seen]| enough(&ids_of(events));
        match &self.channel {
            Channel::Poll(poller) => {
                let deadline = Instant::now() + wait;
                while !enough(&self.events()) && Instant::now() < deadline {
                    evidence = poller.catch_up(self.check).await?;
                    let events = self.events();
                    if enough(&events) || events.len() > MAX_EVENTS {
                        break;
                    }
                    let asked =
                        Duration::from_millis(evidence["nextPollMs"].as_u64().unwrap_or(1000));
                    // Half, so that a server that asks for a long wait is still polled again.
                    sleep(asked.min(wait / 2).max(SHORTEST_POLL_WAIT)).await;
                }
            }
            Channel::Push(stream) => {
                stream
                    .wait_until(wait, |log| enough(&log.notifications(method::EVENT)))
                    .await;
            }
            Channel::Webhook(webhook) => {
                webhook
                    .endpoint
                    .wait_until(wait, |all| enough(&events_among(all)))
                    .await;
                if !enough(&self.events()) {
                    webhook.require_live()?;
                }
            }
        }
        evidence.require(
            enough(&self.events()),
            format!("{}: {otherwise}", self.mode),
        )
    }

    pub(crate) async fn hear_all(&self, ids: &[String], otherwise: &str) -> Step {
        self.hear(|heard| ids.iter().all(|id| heard.contains(id)), otherwise)
            .await
    }
}

fn events_among(deliveries: &[Delivery]) -> Vec<Seen> {
    let events = deliveries
        .iter()
        .filter(|delivery| delivery.event_id().is_some());
    events.map(|delivery| delivery.body.clone()).collect()
}

pub(crate) fn ids_of(events: &[Seen]) -> Vec<String> {
    distinct(events.iter().map(|event| event.text("eventId")))
}

/// The modes that the type offers and that the checker has the means for.
pub(crate) fn usable_modes(
    check: &Check,
    subject: &Subject,
    webhooks_work: bool,
) -> Vec<DeliveryMode> {
    let all = [
        DeliveryMode::Poll,
        DeliveryMode::Push,
        DeliveryMode::Webhook,
    ];
    let has_means =
        |mode: &_| *mode != DeliveryMode::Webhook || (webhooks_work && check.listener.is_some());
    all.into_iter()
        .filter(|mode| subject.modes.contains(mode) && has_means(mode))
        .collect()
}

/// Causes `count` events that are not among `known`. Gives how each ear fared, and the events' ids.
///
/// Other events may happen too. The ids are those of the last ear that heard enough, since all
/// that it hears came after the others were opened. They are empty if none did.
pub(crate) async fn cause(
    check: &Check,
    ears: &[Ear<'_>],
    count: usize,
    known: &[String],
) -> Option<(Vec<Step>, Vec<String>)> {
    for _ in 0..count {
        check.run("--cause", &check.plan.commands.cause).await?;
    }
    let fresh = |ids: &[String]| -> Vec<String> {
        ids.iter()
            .filter(|id| !known.contains(id))
            .take(count)
            .cloned()
            .collect()
    };
    let missing = "a caused event did not arrive within --wait";
    let fates = join_all(
        ears.iter()
            .map(|ear| ear.hear(|ids| fresh(ids).len() == count, missing)),
    )
    .await;
    let witness = ears.iter().zip(&fates).rfind(|(_, fate)| fate.is_ok());
    let ids = witness
        .map(|(ear, _)| fresh(&ear.ids()))
        .unwrap_or_default();
    Some((fates, ids))
}

pub(crate) fn no_replay() -> Finding {
    Finding::untested("the event type has no replay")
}
