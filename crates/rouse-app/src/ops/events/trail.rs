//! An event's trail: why it fired, or why it did not.

use jiff::Timestamp;
use rouse_host::{
    EventQuery, EventRecord, RunDetail,
    triggers::{cursors, registry},
};
use rouse_protocol::{JsonObject, Occurrence};
use rouse_server::internal::admin::{self, FailedAttempt, StoredEvent, SubscriptionFilter};
use rouse_store::{Result, Tx};
use serde::Serialize;

use super::{Explanation, explanation, filters};
use crate::ops::{App, customers::Whose};

const MOST_SUBSCRIPTIONS: usize = 50;
const MOST_TRIGGERS: usize = 1000;
const MOST_BY_OTHER_ID: usize = 20;

const UNKNOWN: &str = "No event with this id is in the log or in a trigger's history. It may never \
    have arrived, have been refused, or be older than `retention`.";
const BY_OTHER_ID: &str = "No event has exactly this id. These are the latest to which their \
    publisher gave it, or which have it as the `id` in their data.";
const INFERRED: &str = "Matches and successful webhook deliveries are not stored. What is marked \
    as inferred is worked out now, from today's filters and from each reader's place in the log.";
const DIFFERING: &str = "Some replicas have an older configuration. This goes by the one that was read \
    here: a trigger or subscription that needs a newer one only waits for a replica that has it.";
const UNTRACKED: &str = "Clients that poll or stream keep their own cursors and are not tracked. \
    A subscription that was ended on purpose shows only if you ask for its client. Only recent failed attempts are kept.";
const ELSEWHERE: &str = "An event from another server, or one that has left the log, shows only \
    the triggers that took it in.";

/// The trails of the events that have one id.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trail {
    pub event_id: String,
    /// Ids are unique only within a type, so there may be several.
    pub events: Vec<EventTrail>,
    /// What is inferred, and what is not tracked.
    pub notes: Vec<&'static str>,
}

/// One event, and what each trigger and subscription did with it.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EventTrail {
    pub event_id: String,
    pub name: String,
    /// `None` if it is not in the log.
    pub seq: Option<u64>,
    pub received_at: Timestamp,
    pub timestamp: String,
    /// JSON as text, since a browser would round its numbers.
    pub data: String,
    pub triggers: Vec<TriggerTrail>,
    /// How many triggers listen to other event types.
    pub other_triggers: usize,
    pub subscriptions: Vec<SubscriptionTrail>,
    /// How many subscriptions were left out of that list.
    pub more_subscriptions: usize,
}

/// What one trigger did with an event.
#[derive(Debug, Serialize)]
pub struct TriggerTrail {
    pub name: String,
    #[serde(flatten)]
    pub explanation: Explanation,
    pub fate: Option<EventRecord>,
    pub run: Option<RunDetail>,
}

/// What one webhook subscription did with an event.
#[derive(Debug, Serialize)]
pub struct SubscriptionTrail {
    pub id: String,
    pub callback: String,
    pub principal: String,
    pub client: String,
    pub pins: JsonObject,
    #[serde(flatten)]
    pub explanation: Explanation,
    pub attempts: Vec<FailedAttempt>,
    /// The subscription goes on and has passed the event, so that can be sent again.
    pub replayable: bool,
}

impl App {
    /// The trails of the events with this id, or else of those that their sender knows by it.
    /// If `whose` names a customer, they have only that customer's subscriptions, and no triggers.
    pub async fn trail(&self, event_id: &str, whose: &Whose) -> Result<Trail, crate::Error> {
        let subscribers = self.subscriptions_of(whose)?;
        let mut events = self.trails_of(event_id, &subscribers).await?;
        let by_other_id = events.is_empty();
        if by_other_id {
            for id in self.ids_known_as(event_id, MOST_BY_OTHER_ID).await? {
                events.extend(self.trails_of(&id, &subscribers).await?);
            }
        }
        if !whose.is_everyone() {
            for event in &mut events {
                (event.triggers, event.other_triggers) = (Vec::new(), 0);
            }
        }
        let replicas = self.store.replica_counts().await?;
        let has_older = replicas.is_some_and(|it| it.older > 0);
        Ok(Trail {
            event_id: event_id.into(),
            notes: notes(&events, by_other_id, has_older),
            events,
        })
    }

    async fn trails_of(
        &self,
        event_id: &str,
        subscribers: &SubscriptionFilter,
    ) -> Result<Vec<EventTrail>> {
        // Read the log first, so that a trigger that takes the event meanwhile shows by its record.
        let (live, running) = (self.live(), self.store.is_served().await?);
        let (id, subscribers) = (event_id.to_owned(), subscribers.clone());
        let from_log = self.store.read(move |tx| {
            let triggers = registry::in_effect(tx, running, live.host.triggers.clone())?;
            let stored = admin::stored_events(tx, &id, &live.event_types)?;
            let trail = |event| {
                let unchanged = filters::unchanged_since(tx, event, &live.event_types)?;
                infer(tx, &id, event, &triggers, &subscribers, &unchanged, running)
            };
            stored.iter().map(trail).collect::<Result<Vec<_>>>()
        });
        let mut events = from_log.await?;

        let filter = EventQuery {
            trigger: None,
            event_id: Some(event_id.into()),
            fate: None,
            limit: MOST_TRIGGERS,
        };
        for fate in self.runs.events(filter).await? {
            if let Some(taken) = self.runs.event(&fate.trigger, Some(event_id)).await? {
                let triggers = &mut find_or_add(&mut events, taken, fate.accepted_at).triggers;
                triggers.retain(|it| it.name != fate.trigger || it.fate.is_some());
                let run = match &fate.run_id {
                    Some(id) => self.runs.show(id).await?,
                    None => None,
                };
                triggers.push(TriggerTrail {
                    name: fate.trigger.clone(),
                    explanation: explanation::of_fate(&fate, run.as_ref()),
                    fate: Some(fate),
                    run,
                });
            }
        }
        for event in &mut events {
            (event.triggers).sort_by_key(|it| (it.explanation.verdict, it.name.clone()));
        }
        Ok(events)
    }
}

/// The trail as if no trigger had a record of the event.
fn infer(
    tx: &Tx<'_>,
    id: &str,
    event: &StoredEvent,
    triggers: &[registry::Entry],
    subscribers: &SubscriptionFilter,
    unchanged_filters: &[String],
    running: bool,
) -> Result<EventTrail> {
    let listens = |it: &&registry::Entry| it.terms.is_local() && it.terms.event.has(event.name());
    let listeners = triggers.iter().filter(listens).map(|trigger| {
        let place = cursors::local_place(tx, trigger, event.name())?;
        Ok(TriggerTrail {
            name: trigger.name.clone(),
            explanation: explanation::of_absence(event, trigger, place, running),
            fate: None,
            run: None,
        })
    });
    let listeners = listeners.collect::<Result<Vec<_>>>()?;
    let (subscribers, total) = event.subscribers(tx, subscribers, MOST_SUBSCRIPTIONS)?;
    let more_subscriptions = total - subscribers.len();
    let subscriptions = subscribers.into_iter().map(|mut it| SubscriptionTrail {
        explanation: explanation::of_subscriber(&mut it, unchanged_filters),
        replayable: it.is_replayable,
        id: it.id,
        callback: it.callback,
        principal: it.principal,
        client: it.client,
        pins: it.pins,
        attempts: it.attempts,
    });
    Ok(EventTrail {
        event_id: id.into(),
        name: event.name().into(),
        seq: Some(event.seq()),
        received_at: event.stored_at(),
        timestamp: event.timestamp().into(),
        data: event.data().into(),
        other_triggers: triggers.len() - listeners.len(),
        triggers: listeners,
        subscriptions: subscriptions.collect(),
        more_subscriptions,
    })
}

fn find_or_add(events: &mut Vec<EventTrail>, taken: Occurrence, at: Timestamp) -> &mut EventTrail {
    let same = |it: &EventTrail| it.name == taken.name && it.timestamp == taken.timestamp;
    let index = events.iter().position(same).unwrap_or(events.len());
    if index == events.len() {
        events.push(EventTrail {
            event_id: taken.event_id,
            name: taken.name,
            received_at: at,
            timestamp: taken.timestamp,
            data: serde_json::Value::from(taken.data).to_string(),
            ..EventTrail::default()
        });
    }
    &mut events[index]
}

fn notes(events: &[EventTrail], by_other_id: bool, has_older_replica: bool) -> Vec<&'static str> {
    let in_log = events.iter().any(|event| event.seq.is_some());
    let notes = [
        (events.is_empty(), UNKNOWN),
        (in_log && by_other_id, BY_OTHER_ID),
        (in_log, INFERRED),
        (in_log && has_older_replica, DIFFERING),
        (in_log, UNTRACKED),
        (events.iter().any(|event| event.seq.is_none()), ELSEWHERE),
    ];
    let holding = notes.into_iter().filter(|(holds, _)| *holds);
    holding.map(|(_, note)| note).collect()
}
