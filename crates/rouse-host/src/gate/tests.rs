use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::triggers::Trigger;

const SECOND: Millis = 1000;
const MINUTE: Millis = 60 * SECOND;
const HOUR: Millis = 60 * MINUTE;

fn terms(keys: &str) -> Trigger {
    toml::from_str(&format!("event = 'e'\nagent = 'a'\n{keys}")).unwrap()
}

/// A gate, with the store's part played by hand.
struct Bench {
    terms: Trigger,
    gate: Gate,
    load: Load,
    arrived: u64,
}

impl Bench {
    fn new(keys: &str) -> Self {
        let terms = terms(keys);
        Self {
            gate: terms.gate([]),
            terms,
            load: Load::default(),
            arrived: 0,
        }
    }

    /// An event of 100 bytes. They are numbered from 1.
    fn arrive(&mut self, at: Millis, shop: &str) {
        let FilterOutcome::Passed { key } = self
            .terms
            .event_filter(None)
            .apply(&json!({"data": {"shop": shop}}))
        else {
            panic!("it did not pass");
        };
        self.arrived += 1;
        self.gate.add(Passed {
            position: self.arrived,
            key,
            bytes: 100,
            accepted_at: at,
            case_id: None,
            is_manual: false,
        });
    }

    fn next(&self, now: Millis) -> GateDecision {
        self.gate.next(now, &self.load)
    }

    /// Starts every new run that may start. Each ends at once.
    fn groups(&mut self, now: Millis) -> Vec<Group> {
        let mut groups = Vec::new();
        while let GateDecision::Start(Work::New(group)) = self.next(now) {
            self.gate.started(&Work::New(group.clone()), now);
            groups.push(group);
        }
        groups
    }

    fn runs(&mut self, now: Millis) -> Vec<Vec<u64>> {
        Vec::from_iter(self.groups(now).into_iter().map(|group| group.events))
    }

    fn running(&mut self, key: Option<&str>) {
        let key = key.map(|key| json!(key).to_string());
        self.load.running.push(("run".into(), key));
    }

    fn repeat(&mut self, not_before: Option<Millis>) -> GateDecision {
        self.load.repeats = vec![Repeat {
            run_id: "again".into(),
            key: None,
            not_before,
        }];
        GateDecision::Start(Work::Repeat("again".into()))
    }
}

#[test]
fn where_passes_filters_or_says_why_it_cannot_tell() {
    let terms = terms("where = 'data.total > 100'\nbatch.key = '[data.shop, 1]'");
    let outcome = |data: Value| json!(terms.event_filter(None).apply(&json!({"data": data})));
    assert_eq!(
        outcome(json!({"total": 101, "shop": "a"})),
        json!({"verdict": "passed", "key": r#"["a",1]"#})
    );
    assert_eq!(
        outcome(json!({"total": 100})),
        json!({"verdict": "filtered", "reason": "`where` is false: data.total > 100"})
    );
    for (data, reason) in [
        (json!({}), "`where` failed on it: No such key: total"),
        (
            json!({"total": 101}),
            "`batch.key` failed on it: No such key: shop",
        ),
    ] {
        assert_eq!(
            outcome(data),
            json!({"verdict": "undecided", "reason": reason})
        );
    }
}

#[test]
fn the_default_max_runs_allows_sixty_at_once_and_then_none_for_an_hour() {
    let mut b = Bench::new("");
    (0..61).for_each(|_| b.arrive(0, "a"));
    assert_eq!(b.runs(0), Vec::from_iter((1..=60).map(|event| vec![event])));
    assert_eq!(
        b.next(MINUTE),
        GateDecision::Held(WaitReason::MaxRuns, HOUR)
    );
    assert_eq!(b.runs(HOUR), [[61]]);
    assert_eq!(b.next(HOUR), GateDecision::Idle(None));
}

#[test]
fn each_start_frees_its_place_one_period_later() {
    let mut b = Bench::new("max_runs = '2/10m'");
    b.gate = b.terms.gate([0, MINUTE, 4 * MINUTE]);
    (0..2).for_each(|_| b.arrive(0, "a"));
    assert_eq!(
        b.next(5 * MINUTE),
        GateDecision::Held(WaitReason::MaxRuns, 11 * MINUTE)
    );
    assert_eq!(b.runs(11 * MINUTE), [[1]]);
    assert_eq!(
        b.next(11 * MINUTE),
        GateDecision::Held(WaitReason::MaxRuns, 14 * MINUTE)
    );
}

#[test]
fn a_batch_starts_once_its_own_key_has_been_quiet() {
    let mut b = Bench::new("batch = { key = 'data.shop', quiet = '30s' }");
    b.arrive(0, "a");
    b.arrive(SECOND, "b");
    b.arrive(20 * SECOND, "a");
    assert_eq!(b.next(30 * SECOND), GateDecision::Idle(Some(31 * SECOND)));
    assert_eq!(b.runs(31 * SECOND), [[2]]);
    assert_eq!(b.next(31 * SECOND), GateDecision::Idle(Some(50 * SECOND)));
    assert_eq!(b.runs(50 * SECOND), [[1, 3]]);
}

#[test]
fn a_stream_that_is_never_quiet_waits_no_longer_than_max_wait() {
    let mut b = Bench::new("batch = { quiet = '30s', max_wait = '1m' }");
    (0..3).for_each(|n| b.arrive(n * 25 * SECOND, "a"));
    assert_eq!(b.next(50 * SECOND), GateDecision::Idle(Some(MINUTE)));
    assert_eq!(b.runs(MINUTE), [[1, 2, 3]]);
}

#[test]
fn a_batch_with_at_closes_on_the_clock_and_only_if_it_has_events() {
    let mut b = Bench::new("batch = { at = '0 18 * * *', time_zone = 'Etc/GMT-1' }");
    b.arrive(HOUR, "a");
    b.arrive(16 * HOUR, "b");
    assert_eq!(b.next(16 * HOUR), GateDecision::Idle(Some(17 * HOUR)));
    assert_eq!(b.runs(17 * HOUR), [[1, 2]]);
    assert_eq!(b.next(41 * HOUR), GateDecision::Idle(None));
    b.arrive(41 * HOUR, "c");
    assert_eq!(b.next(41 * HOUR), GateDecision::Idle(Some(65 * HOUR)));
}

#[test]
fn the_default_max_wait_leaves_room_for_a_long_quiet() {
    let mut b = Bench::new("batch = { quiet = '24h' }");
    for (at, due) in [(0, 24), (10, 34), (30, 48)] {
        b.arrive(at * HOUR, "a");
        assert_eq!(b.next(at * HOUR), GateDecision::Idle(Some(due * HOUR)));
    }
    let longest = terms("batch.quiet = '3650d'");
    assert_eq!(
        serde_json::from_value::<Trigger>(json!(longest)).unwrap(),
        longest
    );
}

#[test]
fn a_full_batch_starts_at_once() {
    for keys in ["batch.max_events = 2", "batch.max_size = '250B'"] {
        let mut b = Bench::new(keys);
        (0..5).for_each(|_| b.arrive(0, "a"));
        assert_eq!(b.runs(0), [[1, 2], [3, 4]], "{keys}");
        assert_eq!(b.runs(HOUR), [[5]]);
    }
    let mut b = Bench::new("batch.max_size = '1B'");
    (0..2).for_each(|_| b.arrive(0, "a"));
    assert_eq!(b.runs(HOUR), [[1], [2]]);
}

#[test]
fn debouncing_runs_the_latest_event_and_accounts_for_the_others() {
    let mut b = Bench::new("batch = { keep = 'latest', max_events = 1, max_size = '1B' }");
    (0..3).for_each(|n| b.arrive(n, "a"));
    assert_eq!(b.runs(SECOND).len(), 0);
    let groups = b.groups(MINUTE);
    assert_eq!(groups.len(), 1);
    assert_eq!(groups[0].events, [3]);
    assert_eq!(groups[0].superseded, [1, 2]);
}

#[test]
fn events_that_wait_for_a_limit_share_a_run() {
    let mut b = Bench::new("max_runs = '1/h'\nbatch = {}");
    b.arrive(0, "a");
    assert_eq!(b.runs(MINUTE), [[1]]);
    (1..4).for_each(|n| b.arrive(n * 10 * MINUTE, "a"));
    assert_eq!(b.runs(HOUR + MINUTE), [[2, 3, 4]]);
}

#[test]
fn no_more_than_max_concurrent_run_at_once_and_one_for_each_key() {
    let mut b = Bench::new("max_concurrent = 2\nbatch.key = 'data.shop'");
    for shop in ["a", "b", "c"] {
        b.arrive(0, shop);
    }
    b.running(Some("a"));
    b.running(Some("b"));
    assert_eq!(b.next(HOUR), GateDecision::Busy);
    b.load.running.pop();
    assert_eq!(b.runs(HOUR), [[2], [3]]);
    b.load.running.pop();
    assert_eq!(b.runs(HOUR), [[1]]);
}

#[test]
fn a_spent_budget_holds_every_run_until_enough_of_it_is_a_day_old() {
    let mut b = Bench::new("max_daily_cost = 2.5");
    b.arrive(0, "a");
    b.load.spent = vec![(0, Cost(500_000)), (HOUR, Cost(1_999_999))];
    assert!(matches!(b.next(2 * HOUR), GateDecision::Start(_)));
    b.load.spent.push((2 * HOUR, Cost(500_001)));
    let held = GateDecision::Held(WaitReason::MaxDailyCost, 25 * HOUR);
    assert_eq!(b.next(2 * HOUR), held);
    let again = b.repeat(None);
    assert_eq!(b.next(2 * HOUR), held);
    assert_eq!(b.next(25 * HOUR), again);
}

#[test]
fn a_retry_waits_for_its_time_but_not_for_max_runs_and_holds_up_nothing() {
    let mut b = Bench::new("max_runs = '1/h'");
    let again = b.repeat(Some(MINUTE));
    assert_eq!(b.next(0), GateDecision::Idle(Some(MINUTE)));
    (0..2).for_each(|_| b.arrive(0, "a"));
    assert_eq!(b.runs(0), [[1]]);
    assert_eq!(b.next(0), GateDecision::Held(WaitReason::MaxRuns, MINUTE));
    assert_eq!(b.next(MINUTE), again);
}

#[test]
fn an_unavailable_agent_holds_the_inbox_and_is_tried_ever_less_often() {
    let mut b = Bench::new("");
    b.arrive(0, "a");
    let again = b.repeat(Some(0));
    let mut now = 0;
    for seconds in [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300] {
        b.gate.ended(AttemptEnd::Unavailable, now);
        b.gate.ended(AttemptEnd::Unavailable, now);
        assert_eq!(
            b.next(now),
            GateDecision::Held(WaitReason::Outage, now + seconds * SECOND)
        );
        now += seconds * SECOND;
        assert_eq!(b.next(now), again);
    }
    b.load.repeats.clear();
    b.running(None);
    assert_eq!(b.next(now), GateDecision::Busy);
    b.gate.ended(AttemptEnd::Answered, now);
    assert_eq!(b.runs(now), [[1]]);
}

#[test]
fn the_owners_retry_skips_the_pause_of_an_outage() {
    let mut b = Bench::new("");
    b.gate.ended(AttemptEnd::Unavailable, 0);
    let again = b.repeat(None);
    assert_eq!(b.next(0), again);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 64,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_event_is_in_one_group_and_each_key_keeps_its_order(
        incoming in prop::collection::vec((0..40 * SECOND, 0..3_usize), 0..100),
        keep in "all|latest",
    ) {
        let batch = format!("{{ key = 'data.shop', max_events = 4, keep = '{keep}' }}");
        let mut b = Bench::new(&format!("max_runs = '3/m'\nbatch = {batch}"));
        let (mut now, mut groups) = (0, Vec::new());
        for &(pause, shop) in &incoming {
            now += pause;
            b.arrive(now, &shop.to_string());
            groups.extend(b.groups(now));
        }
        while let GateDecision::Held(_, later) | GateDecision::Idle(Some(later)) = b.next(now) {
            now = later;
            groups.extend(b.groups(now));
        }
        for shop in 0..3 {
            let key = Some(format!("\"{shop}\""));
            let seen = groups.iter().filter(|group| group.key == key);
            let seen = seen.flat_map(|group| [&group.superseded[..], &group.events].concat());
            let sent = (1..).zip(&incoming).filter(|(_, arrival)| arrival.1 == shop);
            prop_assert_eq!(Vec::from_iter(seen), Vec::from_iter(sent.map(|(n, _)| n)));
        }
    }
}
