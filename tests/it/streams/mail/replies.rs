use super::*;

/// Sends each mail of the source `it` to an agent that says how it answers, and that to `reply`.
const TRIGGER: &str = r#"
    [agents.writer]
    command = ["sh", "-c", "echo Thanks for run $ROUSE_RUN_ID."]
    [destinations.results]
    kind = "file"
    path = "results.jsonl"
    [triggers.answer]
    event   = "it.received"
    agent   = "writer"
    from    = "anyone"
    deliver = ["reply", "results"]
    [destinations.reply]
    kind   = "email"
    source = "it"
"#;

struct Smtp {
    _process: Process,
    port: Port,
}

impl Smtp {
    async fn start(dovecot: &Dovecot) -> Option<Self> {
        let (mut command, port) = (python_peer("smtp_server.py")?, Port::reserve());
        command
            .arg(port.address().port().to_string())
            .arg(dovecot.folder.path());
        command
            .args(["own.pem", "own.key"].map(|it| dovecot.certificates.path().join(it)))
            .arg(SECRET);
        let process = Process::spawn(command);
        process.stdout_line(0).await;
        Some(Self {
            _process: process,
            port,
        })
    }

    fn keys(&self) -> String {
        format!("send = true\nsmtp = 'smtp://{}'\n", self.port.address())
    }
}

async fn servers() -> Option<(Dovecot, Smtp)> {
    let dovecot = Dovecot::start().await?;
    let smtp = Smtp::start(&dovecot).await?;
    Some((dovecot, smtp))
}

/// Waits until `count` runs have ended, and nothing waits for a first attempt at `reply`.
async fn settled(rouse: &Rouse, count: usize) -> Vec<Value> {
    wait_until("results", async || {
        rouse.json_lines("results.jsonl").len() >= count
    })
    .await;
    wait_for("the deliveries", async || {
        let listed = rouse.run(["delivery", "list", "--json"]).await.success();
        let all = Vec::from_iter(listed.lines().map(|line| line.parse::<Value>().unwrap()));
        all.iter().all(|it| it["error"].is_string()).then_some(all)
    })
    .await
}

#[tokio::test]
async fn a_reply_goes_to_the_checked_address_in_its_thread_and_to_nobody_who_may_be_forged() {
    let Some((mut dovecot, smtp)) = servers().await else {
        return;
    };
    let rouse = start(&format!("{}{TRIGGER}{}", dovecot.keys(ME), smtp.keys())).await;
    let headers =
        "Subject: =?utf-8?Q?Order=0D=0ABcc:_other@example.net?=\nReply-To: other@example.net
Message-ID: <2@example.org>\nReferences: <1@example.org>";
    dovecot.deliver(ME, mail(headers, "Where is it?"));
    dovecot.deliver(
        ME,
        mail("Subject: forged", "Hello").replace("dmarc=pass", "dmarc=fail"),
    );
    dovecot.deliver(
        ME,
        mail("Subject: news\nList-Id: <news.example.org>", "Hello"),
    );
    dovecot.deliver(
        ME,
        mail("Subject: away\nAuto-Submitted: auto-replied", "I am away"),
    );
    dovecot.deliver(
        ME,
        format!(
            "Return-Path: <>\n{}",
            mail("Subject: bounce", "Undeliverable")
        ),
    );

    let kept = json!(settled(&rouse, 5).await).to_string();
    assert!(
        kept.contains("may be forged") && kept.contains("a list or a program"),
        "{kept}"
    );
    assert_eq!(dovecot.drafts(2).await.len(), 2);
    let [(_, sent)] = &dovecot.mail(FRIEND)[..] else {
        panic!("{:?}", dovecot.mail(FRIEND))
    };
    for line in [
        "To: friend@example.org",
        "In-Reply-To: <2@example.org>",
        "References: <1@example.org> <2@example.org>",
        "Auto-Submitted: auto-replied",
        "Subject: Re: Order",
        "Thanks for run",
    ] {
        assert!(
            sent.lines().any(|it| it.starts_with(line)),
            "{line}: {sent}"
        );
    }
    assert!(!sent.contains("\nBcc"), "{sent}");
}

#[tokio::test]
async fn two_rouses_that_answer_each_others_mail_stop_after_one_reply() {
    let Some((mut dovecot, smtp)) = servers().await else {
        return;
    };
    let keys = |user| format!("{}{TRIGGER}{}", dovecot.keys(user), smtp.keys());
    let (mine, theirs) = (start(&keys(ME)).await, start(&keys(FRIEND)).await);
    dovecot.deliver(ME, mail("Subject: hello", "Hello"));
    assert!(settled(&mine, 1).await.is_empty() && settled(&theirs, 1).await.is_empty());
    assert_eq!(
        field(&events(&theirs, "it").await, "origin"),
        json!(["auto_reply"])
    );
    assert_eq!((dovecot.mail(ME).len(), dovecot.mail(FRIEND).len()), (1, 1));
}

#[tokio::test]
async fn an_auto_reply_that_hides_what_it_is_gets_only_max_replies_even_over_a_restart() {
    let Some((mut dovecot, smtp)) = servers().await else {
        return;
    };
    let mut rouse = start(&format!(
        "{}{TRIGGER}{}max_replies = 2",
        dovecot.keys(ME),
        smtp.keys()
    ))
    .await;
    for round in 1..=3 {
        dovecot.deliver(
            ME,
            mail(&format!("Subject: Ticket {round}"), "We got your mail"),
        );
        assert_eq!(settled(&rouse, round).await.len(), round / 3);
        rouse.restart().await;
    }
    assert_eq!(
        (dovecot.mail(FRIEND).len(), dovecot.drafts(1).await.len()),
        (2, 1)
    );
}

#[tokio::test]
async fn a_result_that_is_mailed_to_the_watched_mailbox_wakes_nothing() {
    let Some((mut dovecot, smtp)) = servers().await else {
        return;
    };
    let rouse = start(&format!(
        "{}{TRIGGER}{}to = '{ME}'",
        dovecot.keys(ME),
        smtp.keys()
    ))
    .await;
    for (round, subject) in [(1, "first"), (2, "second")] {
        dovecot.deliver(ME, mail(&format!("Subject: {subject}"), "Hello"));
        settled(&rouse, round).await;
    }
    assert_eq!(dovecot.mail(ME).len(), 4);
    assert_eq!(
        field(&events(&rouse, "it").await, "subject"),
        json!(["first", "second"])
    );
}

#[tokio::test]
async fn a_crash_before_the_record_of_a_delivery_repeats_neither_a_draft_nor_a_mail() {
    let Some((mut dovecot, smtp)) = servers().await else {
        return;
    };
    for (keys, mailbox, waiting) in [
        (String::new(), format!("{ME}/.Entw&APw-rfe"), 0),
        (smtp.keys(), FRIEND.into(), 1),
    ] {
        let mut rouse = start(&format!("{}{TRIGGER}{keys}", dovecot.keys(ME))).await;
        rouse.break_store("DELETE ON host_deliveries").await;
        dovecot.deliver(ME, mail("Subject: hello", "Hello"));
        wait_until("the reply", async || dovecot.mail(&mailbox).len() == 1).await;
        rouse.kill().await;
        rouse.repair_store().await;
        rouse.restart().await;
        assert_eq!(settled(&rouse, 1).await.len(), waiting);
        assert_eq!(dovecot.mail(&mailbox).len(), 1);
    }
}
