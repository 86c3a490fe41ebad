//! Costs by day, in the commands, the console and the metrics.

use jiff::{ToSpan, ZonedDateTime, tz::TimeZone};
use serde_json::{Value, json};

use super::printed;
use crate::{
    console::Owner,
    harness::*,
    triggers::{edit, results, site},
};

const REPLY: &str = r#"echo '{"is_error": false, "result": "done", "total_cost_usd": 1}'"#;

/// A zone whose days begin far from now, and at no full hour of UTC.
fn zone() -> &'static str {
    match ZonedDateTime::now().with_time_zone(TimeZone::UTC).hour() {
        15..21 => "Pacific/Marquesas",
        _ => "Asia/Kathmandu",
    }
}

fn paid_days(costs: &Value) -> Vec<(String, f64)> {
    let days = costs["days"].as_array().unwrap().iter();
    let days = days.map(|it| {
        (
            it["day"].as_str().unwrap().into(),
            it["cost"].as_f64().unwrap(),
        )
    });
    days.filter(|(_, cost)| *cost > 0.0).collect()
}

#[tokio::test]
async fn each_front_has_the_cost_of_a_trigger_and_a_case_by_the_local_day() {
    let others = "case = 'data.shop'\n[triggers.free]\nevent = 'order.paid'\nagent = 'none'";
    let site = site(REPLY, others).env("TZ", zone());
    edit(
        &site,
        "[agents.script]",
        "[agents.script]\npreset = 'claude'",
    );
    let rouse = site.up().await;
    for (index, shop) in ["acme", "acme", "acme", "globex", "acme"]
        .iter()
        .enumerate()
    {
        let event = json!({ "name": "order.paid", "data": { "shop": shop } });
        assert_eq!(rouse.publish(TOKEN, event).await.status, 202);
        results(&rouse, index + 1).await;
    }
    let costs = printed(&rouse, &["trigger", "show", "orders"]).await["costs"].take();
    let totals = [&costs, &costs["cases"][0], &costs["cases"][1]].map(|it| &it["total"]);
    assert_eq!(totals, [5.0, 4.0, 1.0]);
    let midnight = ZonedDateTime::now()
        .in_tz(zone())
        .unwrap()
        .start_of_day()
        .unwrap();
    let first_day = &midnight - 29.days();
    let end_at = async |positions: &str, time: &ZonedDateTime, offset: i64| {
        let time = time.timestamp().as_millisecond() + offset;
        let sql = format!(
            "UPDATE host_attempts SET finished_at = {time} WHERE run_id IN (
                 SELECT id FROM host_runs WHERE trigger_name = 'orders'
                 ORDER BY position LIMIT {positions});
             DELETE FROM host_run_totals;
             INSERT INTO host_run_totals
             SELECT attempt.finished_at / 150000 * 150000, 'orders', case_id, 0, 0, SUM(cost), 0
             FROM host_attempts attempt JOIN host_runs ON id = run_id WHERE cost > 0 GROUP BY 1, 3"
        );
        rouse.run_sql(sql).await;
    };
    end_at("1 OFFSET 0", &first_day, -1).await;
    end_at("1 OFFSET 1", &midnight, -1).await;
    end_at("1 OFFSET 2", &midnight, 0).await;
    let today = midnight.date().to_string();
    let yesterday = midnight.date().yesterday().unwrap().to_string();

    let costs = printed(&rouse, &["trigger", "show", "orders"]).await["costs"].take();
    assert_eq!(
        paid_days(&costs),
        [(yesterday.clone(), 1.0), (today.clone(), 3.0)]
    );
    assert_eq!(costs["days"][0]["day"], first_day.date().to_string());
    assert_eq!(
        (&costs["total"], &costs["timeZone"]),
        (&json!(4.0), &json!(zone()))
    );
    let cases = costs["cases"].as_array().unwrap().iter();
    assert_eq!(
        Value::from_iter(cases.map(|it| json!([it["key"], it["today"], it["total"]]))),
        json!([["acme", 2.0, 3.0], ["globex", 1.0, 1.0]])
    );
    let id = costs["cases"][0]["id"].as_str().unwrap();
    let of_case = printed(&rouse, &["case", "show", id]).await["costs"].take();
    assert_eq!(
        paid_days(&of_case),
        [(yesterday, 1.0), (today.clone(), 2.0)]
    );
    for (words, cost) in [
        (["trigger", "show", "orders"], "$3.0000"),
        (["case", "show", id], "$2.0000"),
    ] {
        let text = rouse.run(words).await.success();
        let is_today = |line: &str| line.starts_with(&today) && line.ends_with(cost);
        assert!(text.lines().any(is_today), "{text}");
    }

    let owner = Owner::sign_in(&rouse).await;
    let shown = async |query: &str| owner.get(&format!("/api/costs?{query}")).await.json();
    assert_eq!(shown("").await, costs);
    assert_eq!(shown("trigger=orders").await, costs);
    assert_eq!(shown(&format!("case={id}")).await, of_case);
    assert_eq!(shown("trigger=free").await["total"], 0.0);

    let gauges = async || {
        let labels = [("trigger", "orders")];
        let all = rouse.counter("rouse_trigger_cost_today_dollars", &labels);
        let case = rouse.counter("rouse_highest_case_cost_today_dollars", &labels);
        (all.await, case.await)
    };
    assert_eq!(gauges().await, (3, 2));
    end_at("5", &midnight, -1).await;
    wait_until("a new day", async || gauges().await == (0, 0)).await;
}
