//! GitHub by polling, against the mock in `tests/peers/github-api.js`.

mod latest;
mod limits;
mod partial;
mod payloads;
mod pushes;
mod runs;
mod trust;

use serde_json::json;

use super::*;

pub(crate) const GITHUB_TOKEN: &str = "github_pat_that_stays_secret";
const HOOK_SECRET: &str = "a-webhook-secret";

pub(crate) struct Github {
    origin: String,
    _process: Process,
}

impl Github {
    /// Starts a mock whose lists have at most `page_size` items on a page.
    pub(crate) async fn start(page_size: usize) -> Option<Self> {
        let mut command = peers()?.node("github-api.js");
        command.args([GITHUB_TOKEN, &page_size.to_string()]);
        let process = Process::spawn(command);
        let ready: Value = serde_json::from_str(&process.stdout_line(0).await).unwrap();
        Some(Self {
            origin: ready["url"].as_str().unwrap().to_owned(),
            _process: process,
        })
    }

    pub(crate) fn api_url(&self) -> String {
        format!("{}/api/v3", self.origin)
    }

    /// The source `polled`, and `hooked` for the same repository's webhooks.
    fn config(&self, more: &str) -> String {
        format!(
            "{NOTIFY}[sources.hooked]\nkind = 'github'\nsecret = '{HOOK_SECRET}'
             [sources.polled]\nkind = 'github'\npoll = 'acme/api'\ntoken = '{GITHUB_TOKEN}'
             api_url = '{}'\ninterval = '50ms'\n{more}",
            self.api_url()
        )
    }

    /// Performs `deeds`, and returns the `webhooks` that they cause and the `requests` since the
    /// last call.
    pub(crate) async fn act(&self, deeds: Value) -> Value {
        let request = http().post(format!("{}/deeds", self.origin)).json(&deeds);
        let outcome = Reply::of(request).await.json();
        assert_eq!(outcome["faults"], json!([]), "against GitHub's description");
        outcome
    }

    /// Like `act`, and also delivers the webhooks to the source `hooked`.
    async fn act_on(&self, rouse: &Rouse, deeds: Value) {
        deliver(rouse, "hooked", &self.act(deeds).await).await;
    }

    async fn requests(&self) -> Vec<Value> {
        self.act(json!([])).await["requests"]
            .as_array()
            .unwrap()
            .clone()
    }
}

async fn deliver(rouse: &Rouse, source: &str, outcome: &Value) -> Vec<u16> {
    let mut statuses = Vec::new();
    for webhook in outcome["webhooks"].as_array().unwrap() {
        let (event, body) = (
            webhook["event"].as_str().unwrap(),
            webhook["body"].to_string(),
        );
        statuses.push(
            rouse
                .github(source, HOOK_SECRET, event, "", body)
                .await
                .status,
        );
    }
    statuses
}

/// Waits until each of the source's `feeds` has made a full pass.
async fn settle(rouse: &Rouse, feeds: u64) {
    passes(rouse, "polled", "ok", 5 * feeds).await;
}

/// Asserts that `polled` has every event of `hooked`, and returns its other events.
#[track_caller]
fn beyond(mut polled: Vec<Event>, hooked: &[Event]) -> Vec<Event> {
    for event in hooked {
        let same = |other: &Event| (&other.name, &other.data) == (&event.name, &event.data);
        let Some(index) = polled.iter().position(same) else {
            polled.retain(|other| other.data["id"] == event.data["id"]);
            panic!("polling did not bring {event:#?}, but {polled:#?}");
        };
        polled.remove(index);
    }
    polled
}
