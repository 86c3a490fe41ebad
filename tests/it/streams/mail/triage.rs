//! The walk-through "Triage my mail" and the example, each with its own configuration. A script stands
//! in for the agent.

use std::fs;

use super::*;
use crate::triggers::{edit, listed};

const QUESTION: &str = "Subject: Lunch\nMessage-ID: <1@example.org>";

/// Points a configuration that is written for Gmail at Dovecot.
fn at(dovecot: &Dovecot, site: Site) -> Site {
    let keys = format!(
        "\"imaps://{}\"\nverified_by = 'mx.example.net'\nca = {:?}",
        dovecot.ports[1].address(),
        dovecot.certificates.path().join("ca.pem"),
    );
    edit(&site, "\"imaps://imap.gmail.com\"", &keys);
    site.write(".env", format!("MAIL_USER={ME}\nMAIL_PASSWORD={SECRET}\n"));
    site
}

async fn draft_with(dovecot: &Dovecot, words: &str) -> (String, String) {
    let find = async || (dovecot.drafts(1).await.into_iter()).find(|(_, it)| it.contains(words));
    wait_for(words, find).await
}

#[tokio::test]
async fn the_walk_through_ends_with_a_draft_in_the_thread_and_the_thread_is_a_case() {
    let Some(mut dovecot) = Dovecot::start().await else {
        return;
    };
    let page = fs::read_to_string(repository("docs/guides/walkthrough-mail.md")).unwrap();
    let (_, rest) = page.split_once("```toml\n").unwrap();
    let site = at(&dovecot, Site::new(rest.split_once("```").unwrap().0));
    edit(&site, "you@gmail.com", ME);
    // The preset has no tools, so it runs for anyone. A command has to say so.
    edit(
        &site,
        r#"preset = "claude""#,
        "command = ['sh', 'agent.sh']",
    );
    edit(
        &site,
        "[triggers.triage]",
        "[triggers.triage]\nfrom = 'anyone'",
    );
    site.write(
        "agent.sh",
        r#"echo >> turns; turn=$(grep -c '' turns)
           case $(cat) in
               *'Thank you'*) echo '[SILENT]';;
               *'> Make it shorter.'*) echo "Short, in turn $turn.";;
               *) echo "Gladly, in turn $turn.";;
           esac"#,
    );
    let checked = site.run(["doctor"]).await.stdout;
    for subject in ["source inbox", "destination reply"] {
        let is_fine = |line: &str| line.starts_with("ok") && line.contains(subject);
        assert!(checked.lines().any(is_fine), "{checked}");
    }
    let tried = site.run(["trigger", "test", "triage", "--run"]).await;
    assert!(tried.success().contains("Gladly"));

    let rouse = site.up().await;
    ready(&rouse, "inbox").await;
    dovecot.deliver(
        ME,
        mail("Subject: News\nList-Id: <news.example.org>", "Buy"),
    );
    dovecot.deliver(ME, mail("Subject: Thanks", "Thank you"));
    dovecot.deliver(ME, mail(QUESTION, "Are you free on Friday?"));
    let (name, draft) = draft_with(&dovecot, "Gladly, in turn 1.").await;
    assert!(name.contains(":2,D"), "{name}");
    for line in [
        "To: friend@example.org",
        "Subject: Re: Lunch",
        "In-Reply-To: <1@example.org>",
    ] {
        assert!(draft.lines().any(|it| it == line), "{line}: {draft}");
    }
    assert!(!draft.contains("Auto-Submitted"), "{draft}");

    let next = "Subject: Re: Lunch\nMessage-ID: <3@example.org>\nReferences: <1@example.org> <2@example.com>";
    dovecot.deliver(ME, mail(next, "And on Monday?"));
    draft_with(&dovecot, "Gladly, in turn 2.").await;
    // Someone else who names the thread gets a case of their own.
    dovecot.deliver(
        ME,
        mail(next, "What was said?").replace(FRIEND, "other@example.org"),
    );
    let (_, draft) = draft_with(&dovecot, "To: other@example.org").await;
    assert!(draft.contains("in turn 1."), "{draft}");

    let cases = rouse.run(["case", "list", "--json"]).await.success();
    let mut cases = cases.lines().map(|it| it.parse::<Value>().unwrap());
    let case = cases
        .find(|it| it["key"] == json!(["1@example.org", FRIEND]))
        .unwrap();
    let words = [
        "case",
        "reply",
        case["id"].as_str().unwrap(),
        "Make it shorter.",
    ];
    rouse.run(words).await.success();
    let (_, draft) = draft_with(&dovecot, "Short, in turn 3.").await;
    assert!(draft.contains("In-Reply-To: <3@example.org>"), "{draft}");

    assert_eq!(dovecot.drafts(4).await.len(), 4);
    assert_eq!(listed(&rouse, "list").await.len(), 5);
    assert!(dovecot.mail(FRIEND).is_empty());
    assert!(dovecot.mail(ME).iter().all(|(name, _)| !name.contains('S')));
    assert!(!rouse.logs().contains("WARN"), "{}", rouse.logs());
}

#[tokio::test]
async fn a_run_of_the_example_reads_a_colleagues_attachment_and_a_stranger_gets_no_run() {
    let Some(mut dovecot) = Dovecot::start().await else {
        return;
    };
    let site = at(&dovecot, example("mail.toml"));
    edit(&site, r#"["${AGENT:-cat}"]"#, "['sh', 'agent.sh']");
    edit(
        &site,
        "[agents.assistant]",
        "[limits]\nattachments = '12B'\n[agents.assistant]",
    );
    site.write(
        "agent.sh",
        r#"folder=$(sed -n 's/.*came with the event are in \(.*\), where.*/\1/p')
           [ -z "$folder" ] && echo No file. || (cd "$folder" && ls 1-* && od -An -tx1 1-*)"#,
    );
    let mut rouse = site.up().await;
    ready(&rouse, "inbox").await;
    rouse.kill().await;
    // Seven bytes, which are not UTF-8. Strangers may fill only half of the limit.
    let invoice = with_attachment("Subject: Invoice", "../../$(x) y.csv", "R3L832U7MQ==");
    dovecot.deliver(ME, invoice.replace("dmarc=pass", "dmarc=fail"));
    dovecot.deliver(ME, &invoice);
    dovecot.deliver(ME, &invoice);
    rouse.restart().await;

    let (_, draft) = draft_with(&dovecot, "47 72 fc df 65 3b 31").await;
    assert!(draft.contains("1-__x__y.csv"), "{draft}");
    draft_with(&dovecot, "No file.").await;
    let all = events(&rouse, "inbox").await;
    let is_omitted = all
        .iter()
        .map(|it| it.data["attachments"][0]["omitted"].is_string());
    assert_eq!(Vec::from_iter(is_omitted), [true, false, true]);
    let why = rouse.run(["why", &all[0].id]).await.success();
    assert!(why.contains("does not vouch for its author"), "{why}");

    let store = rouse.store().await;
    let sql = "SELECT COUNT(*) FROM event_files";
    let files = || store.read(move |tx| tx.query_one(sql, &[], |row| row.get::<u64>(0)));
    assert_eq!(files().await.unwrap(), 1);
    let erase = ["erase", "--event", &all[1].id, "--yes", "--json"];
    let erased: Value = rouse.run(erase).await.success().parse().unwrap();
    assert_eq!(
        json!([erased["files"], files().await.unwrap()]),
        json!([1, 0])
    );
}
