//! What every two-way chat must do. A service takes part by implementing [`Service`], and
//! [`Conversation`] if people can write there.

use super::{ntfy::Ntfy, slack::Slack, telegram::Telegram, *};

/// Kills Rouse if `stops`, does `act`, and starts Rouse again.
async fn perhaps_away(
    stops: bool,
    service: &impl Service,
    rouse: &mut Rouse,
    act: impl AsyncFnOnce(),
) {
    settled(rouse).await;
    if stops {
        rouse.kill().await;
    }
    act().await;
    if stops {
        rouse.restart().await;
        service.is_read().await;
    }
}

/// Approves the call that waits, and checks that it is made once and that its case goes on.
async fn approve_refund<S: Service>(stops: bool, service: &S, rouse: &mut Rouse) -> [Shown; 2] {
    let request = service.message("Rouse asks for your approval").await;
    let agreement = listed(rouse, &["approve"]).await.remove(0)["agreement"].clone();
    assert_has(&request.text, agreement.as_str().unwrap());
    assert_has(&request.text, "refund <!here> *5*");
    assert_eq!(rouse.read("notes.txt"), "");

    let press = async || service.press(Owner, &request, &request.buttons[0]).await;
    perhaps_away(stops, service, rouse, press).await;
    if stops && !S::KEEPS_PRESSES {
        press().await;
    }
    let closed = service.message("it was approved by").await;
    assert!(
        closed.id == request.id && closed.buttons.is_empty(),
        "{closed:?}"
    );
    assert_has(&closed.text, agreement.as_str().unwrap());
    let last = service.message("Woken by rouse.call.verdict").await;
    assert_eq!(rouse.read("notes.txt"), "refund <!here> *5*\n");
    assert!(!rouse.logs().contains(SECRET));
    [request, last]
}

async fn from_an_event_to_an_approved_call<S: Conversation>(stops: bool) {
    let Some((service, mut rouse)) = up::<S>(ASK).await else {
        return;
    };
    let url = "https://shop.example/orders/7";
    publish(
        &rouse,
        json!({ "shop": "acme", "title": "Order 7", "url": url }),
    )
    .await;
    let first = service.message("Woken by order.paid").await;
    assert_has(&first.text, &format!("orders · order.paid Order 7 {url}\n"));

    let reply = async || service.reply(Owner, &first, "refund <!here> *5*");
    perhaps_away(stops, &service, &mut rouse, reply).await;
    let answer = service.message("Woken by rouse.case.reply").await;
    let [request, last] = approve_refund(stops, &service, &mut rouse).await;
    for message in [answer, request, last] {
        assert_eq!(message.thread, first.id, "{message:?}");
    }
    settled(&rouse).await;
    assert_eq!(
        (
            service.messages().await.len(),
            rouse.json_lines("prompts.jsonl").len()
        ),
        (4, 3)
    );
    assert_eq!(outcomes(&rouse, 2).await.len(), 2);
}

async fn a_case_is_a_thread<S: Conversation>() {
    from_an_event_to_an_approved_call::<S>(false).await;
}

async fn a_reply_and_a_press_wait_while_rouse_is_stopped<S: Conversation>() {
    from_an_event_to_an_approved_call::<S>(true).await;
}

async fn an_erasure_takes_a_request_out_of_the_chat<S: Conversation>() {
    let Some((service, rouse)) = up::<S>(ASK).await else {
        return;
    };
    publish(&rouse, json!({ "shop": "acme" })).await;
    let first = service.message("Woken by order.paid").await;
    service.reply(Owner, &first, "refund Ada Quimby");
    let request = service.message("Rouse asks for your approval").await;
    assert_has(&request.text, "Quimby");
    settled(&rouse).await;

    let erase = ["erase", "--args", r#"{"shop": "acme"}"#, "--yes"];
    rouse.run(erase).await.success();
    let closed = service.message("it was withdrawn").await;
    assert!(
        closed.id == request.id && closed.buttons.is_empty(),
        "{closed:?}"
    );
    assert!(!rouse.stored_text().contains("Quimby"));
    assert_eq!(rouse.read("notes.txt"), "");
}

#[tokio::test]
async fn a_press_on_ntfy_waits_while_rouse_is_stopped() {
    let Some((service, mut rouse)) = up::<Ntfy>(ASK).await else {
        return;
    };
    publish(
        &rouse,
        json!({ "shop": "acme", "text": "refund <!here> *5*" }),
    )
    .await;
    approve_refund(true, &service, &mut rouse).await;
    settled(&rouse).await;
    rouse.restart().await;
    service
        .press(Owner, &service.message("it was approved").await, "y:00")
        .await;
    assert_has(&outcomes(&rouse, 2).await[1], "no such button");
}

/// Has an agent ask for a trigger on the orders of `shop`, and gives the request's id.
async fn ask_for_trigger(rouse: &Rouse, shop: &str, instructions: &str) -> String {
    let token = rouse
        .run(["token", "create", shop, "--agent"])
        .await
        .success();
    let agent = Mcp::new(
        format!("http://{}/agent", rouse.console.address()),
        token.trim(),
    );
    let terms = json!({ "server": "local", "name": "order.paid", "arguments": { "shop": shop }, "instructions": instructions });
    let call = json!({ "name": "subscribe_event", "arguments": terms });
    let result = agent.result("tools/call", call).await;
    result["structuredContent"]["id"]
        .as_str()
        .expect("it waits")
        .to_owned()
}

async fn a_press_counts_once_and_only_from_an_owner_on_a_real_button<S: Service>() {
    let Some((service, rouse)) = up::<S>("").await else {
        return;
    };
    let id = ask_for_trigger(&rouse, "acme", "```\nHide \u{202e}this.").await;
    let request = service.message(&id).await;
    assert_has(&request.text, "    | ```\n    | Hide \\u{202e}this.");
    let [approve, deny] = &request.buttons[..] else {
        panic!("{request:?}")
    };
    settled(&rouse).await;

    service.press(Stranger, &request, approve).await;
    assert_has(&outcomes(&rouse, 1).await[0], "the press was refused");
    for forged in [&format!("y:{id}"), &format!("y:{}", "0".repeat(32)), "y:"] {
        service.press(Owner, &request, forged).await;
    }
    assert!(
        outcomes(&rouse, 4).await[1..]
            .iter()
            .all(|it| it.contains("no such button"))
    );
    assert_eq!(listed(&rouse, &["approve"]).await.len(), 1);

    service.press(Owner, &request, approve).await;
    service.press(Owner, &request, deny).await;
    let [first, second] = &outcomes(&rouse, 6).await[4..] else {
        unreachable!()
    };
    assert_eq!(*first, format!("the press approved {id}"));
    assert_has(second, "changed nothing");
    assert_has(
        &service.message("it was approved by").await.text,
        "in the chat phone",
    );
    assert_eq!(listed(&rouse, &["trigger", "list"]).await.len(), 2);
}

async fn long_terms_get_no_button_and_a_verdict_from_elsewhere_shows<S: Service>() {
    let Some((service, rouse)) = up::<S>("").await else {
        return;
    };
    let long = ask_for_trigger(&rouse, "long", &"😀".repeat(2000)).await;
    let shown = service.message(&format!("rouse approve {long}")).await;
    assert!(
        shown.buttons.is_empty() && !shown.text.contains('😀'),
        "{shown:?}"
    );

    let id = ask_for_trigger(&rouse, "short", "Sum it up.").await;
    let request = service.message(&id).await;
    rouse.run(["approve", &id, "--deny"]).await.success();
    let closed = service.message("it was denied with").await;
    assert!(
        closed.id == request.id && closed.buttons.is_empty(),
        "{closed:?}"
    );
    service.press(Owner, &request, &request.buttons[0]).await;
    assert_has(&outcomes(&rouse, 1).await[0], "it was denied");
    assert_eq!(listed(&rouse, &["trigger", "list"]).await.len(), 1);
}

async fn a_stranger_starts_nothing_and_a_copied_button_is_refused<S: Conversation>() {
    let Some((service, rouse)) =
        up::<S>("[triggers.asked]\nevent = 'phone.message'\nagent = 'talker'").await
    else {
        return;
    };
    publish(&rouse, json!({ "shop": "acme" })).await;
    let result = service.message("Woken by order.paid").await;
    let id = ask_for_trigger(&rouse, "acme", "Sum it up.").await;
    let request = service.message(&id).await;
    settled(&rouse).await;

    service.chatter(Owner, "lunch?");
    service.reply(Stranger, &result, "a stranger's words");
    service.mention(Stranger, "!pause orders");
    service.write_directly(Stranger, "a stranger's words");
    service.press(Owner, &result, &request.buttons[0]).await;
    let all = outcomes(&rouse, 4).await;
    assert!(
        all[..3]
            .iter()
            .all(|it| it.contains("not in `destinations.phone.owners`")),
        "{all:?}"
    );
    assert_has(&all[3], "no such button");
    assert_eq!(listed(&rouse, &["run", "list"]).await.len(), 1);
    assert_eq!(listed(&rouse, &["approve"]).await.len(), 1);
    assert!(
        listed(&rouse, &["trigger", "list"])
            .await
            .iter()
            .all(|it| it["state"] == "on")
    );
    assert!(!rouse.stored_text().contains("a stranger's words"));
}

async fn a_mention_is_an_event_whose_answer_returns_and_can_be_replied_to<S: Conversation>() {
    let Some((service, rouse)) =
        up::<S>("[triggers.asked]\nevent = 'phone.message'\nagent = 'talker'").await
    else {
        return;
    };
    let question = service.mention(Owner, "why & how?");
    let answer = service
        .message("asked\nWoken by phone.message: why & how?")
        .await;
    assert_eq!(answer.thread, question);
    settled(&rouse).await;
    service.reply(Owner, &answer, "go on");
    assert_eq!(
        service.message("rouse.case.reply: go on").await.thread,
        question
    );

    let chat = service.write_directly(Owner, "between us");
    assert!(service.message("between us").await.chat == chat && chat != answer.chat);
    assert_eq!(rouse.json_lines("prompts.jsonl").len(), 3);
}

async fn the_first_call_of_a_question_is_asked_in_its_thread<S: Conversation>() {
    let asked = format!("[triggers.asked]\nevent = 'phone.message'\nagent = 'talker'\n{ASK}");
    let Some((service, mut rouse)) = up::<S>(&asked).await else {
        return;
    };
    let question = service.mention(Owner, "refund <!here> *5*");
    for message in approve_refund(false, &service, &mut rouse).await {
        assert_eq!(message.thread, question, "{message:?}");
    }
}

async fn an_owner_sees_the_status_pauses_a_trigger_and_stops_a_run<S: Conversation>() {
    let slow = "[agents.slow]\ncommand = ['sleep', '600']\n[triggers.slow]\nevent = 'order.paid'\nagent = 'slow'";
    let Some((service, rouse)) = up::<S>(&format!("where = 'false'\n{slow}")).await else {
        return;
    };
    publish(&rouse, json!({ "shop": "acme" })).await;
    let run = wait_for("a run", async || {
        listed(&rouse, &["run", "list"]).await.pop()
    })
    .await;
    let run = run["id"].as_str().unwrap();

    for text in [
        "!pause orders",
        "!status",
        &format!("!stop {run}"),
        "!pause nothing",
        "anybody?",
    ] {
        service.write_directly(Owner, text);
    }
    let status = service.message("1 on, 1 paused").await;
    assert_has(&status.text, run);
    service.message("there is no trigger").await;
    service.message("event = \"phone.message\"").await;
    assert_eq!(
        listed(&rouse, &["run", "list"]).await[0]["state"],
        "cancelled"
    );
    assert_eq!(
        listed(&rouse, &["trigger", "show", "orders"]).await[0]["state"],
        "paused"
    );
}

async fn a_message_is_acknowledged_only_once_it_is_stored<S: Conversation>() {
    let Some((service, mut rouse)) = up::<S>("").await else {
        return;
    };
    rouse.break_store("INSERT ON chat_inbox").await;
    service.mention(Owner, "!pause orders");
    rouse
        .process
        .wait_for_stderr("cannot store a chat's messages")
        .await;
    rouse.kill().await;
    assert_ne!(service.unacknowledged(), 0);
    rouse.repair_store().await;
    rouse.restart().await;
    service.message("orders is paused").await;
    wait_until("the acknowledgement", async || {
        service.unacknowledged() == 0
    })
    .await;
    outcomes(&rouse, 1).await;
}

async fn one_command_sets_the_chat_up<S: Conversation>() {
    let Some(service) = S::start().await else {
        return;
    };
    let (site, (arguments, tokens)) = (Site::new(PUBLISHER), service.set_up());
    site.write("tokens", tokens);
    let command = site.command(
        ["chat", "add", "--name", "phone"]
            .map(String::from)
            .into_iter()
            .chain(arguments),
    );
    let adding = Process::spawn_with_stdin(
        command,
        std::fs::File::open(site.path("tokens")).unwrap().into(),
    );
    let line = adding.stdout_line(0).await;
    service.is_read().await;
    service.mention(Stranger, "!start 0123456789ab");
    service.mention(
        Owner,
        &format!("!start {}", line.rsplit(' ').next().unwrap()),
    );
    let finished = adding.finish().await;
    assert!(!format!("{finished:?}{}", site.read("rouse.toml")).contains(SECRET));
    finished.success();

    let written: toml::Table = site.read("rouse.toml").parse().unwrap();
    let expected: toml::Table = service.keys().parse().unwrap();
    for (key, value) in expected.iter().filter(|(key, _)| !key.ends_with("token")) {
        assert_eq!(
            written["destinations"]["phone"][key]
                .to_string()
                .replace("/\"", "\""),
            value.to_string()
        );
    }
    assert_has(&finding(&site).await, "nothing is in the way");
    let _rouse = site.up().await;
    service.message("Reply to a result").await;
}

async fn one_replica_reads_and_another_takes_over<S: Conversation>() {
    let (Some(service), Some(peers), Some(postgres)) =
        (S::start().await, peers(), test_postgres::shared())
    else {
        return;
    };
    let url = postgres.new_store();
    let [first, second] = [(); 2].map(|()| Site::on(Some(url.clone())));
    let config = config(&peers, &first, &service.keys(), "");
    for site in [&first, &second] {
        site.configure(&config);
    }
    let first = first.up().await;
    service.is_read().await;
    let second = second.up().await;
    service.mention(Owner, "!pause orders");
    service.message("orders is paused").await;
    assert_has(&finding(&second).await, "nothing is in the way");
    settled(&second).await;
    first.kill().await;
    service.mention(Owner, "!resume orders");
    service.message("orders is on").await;
    outcomes(&second, 2).await;
}

macro_rules! contract {
    ($services:tt: $($test:ident),*) => {$(mod $test { contract!(@ $test $services); })*};
    (@ $test:ident [$($name:ident $service:ident),*]) => {$(
        #[tokio::test]
        async fn $name() {
            super::$test::<super::$service>().await;
        }
    )*};
}

contract!([telegram Telegram, slack Slack, ntfy Ntfy]:
    a_press_counts_once_and_only_from_an_owner_on_a_real_button,
    long_terms_get_no_button_and_a_verdict_from_elsewhere_shows
);

contract!([telegram Telegram, slack Slack]:
    a_case_is_a_thread,
    an_erasure_takes_a_request_out_of_the_chat,
    a_reply_and_a_press_wait_while_rouse_is_stopped,
    a_stranger_starts_nothing_and_a_copied_button_is_refused,
    a_mention_is_an_event_whose_answer_returns_and_can_be_replied_to,
    the_first_call_of_a_question_is_asked_in_its_thread,
    an_owner_sees_the_status_pauses_a_trigger_and_stops_a_run,
    a_message_is_acknowledged_only_once_it_is_stored,
    one_command_sets_the_chat_up,
    one_replica_reads_and_another_takes_over
);
