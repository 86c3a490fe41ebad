use std::fs;

use axum::{Json, Router, routing::post};
use tokio::net::TcpListener;

use super::*;

#[tokio::test]
async fn a_mailbox_keeps_the_contract_and_nothing_is_marked_as_read() {
    let Some(mut dovecot) = Dovecot::start().await else {
        return;
    };
    dovecot.deliver(ME, mail("Subject: from before", "Hello"));
    let mut rouse = start(&(dovecot.keys(ME) + "interval = '200ms'")).await;
    contract::check(&mut dovecot, &mut rouse).await;
    assert!(dovecot.mail(ME).iter().all(|(name, _)| !name.contains('S')));
}

#[tokio::test]
async fn one_replica_reads_the_mailbox_and_another_goes_on_where_it_stopped() {
    let (Some(mut dovecot), Some(database)) = (Dovecot::start().await, test_postgres::shared())
    else {
        return;
    };
    let url = database.new_store();
    let up = async || {
        let site = Site::on(Some(url.clone()));
        site.configure(&config(&dovecot.keys(ME)));
        let rouse = site.up().await;
        ready(&rouse, "it").await;
        rouse
    };
    let (first, second) = (up().await, up().await);
    dovecot.deliver(ME, with_attachment("Subject: 0", "a.csv", "QUFB"));
    arrived(&second, 1).await;
    assert_eq!(second.counter("rouse_source_passes_total", &[]).await, 0);
    first.terminate().await.success();
    dovecot.add(1..2).await;
    assert_eq!(
        field(&arrived(&second, 2).await, "subject"),
        json!(["0", "1"])
    );
}

#[tokio::test]
async fn the_server_announces_mail_and_its_text_is_read_from_any_form() {
    let Some(mut dovecot) = Dovecot::start().await else {
        return;
    };
    dovecot.make_mailbox(&format!("{ME}/.B&APw-ro &- Co"));
    // Only IDLE can bring the mail within the test's deadline.
    let rouse =
        start(&(dovecot.keys(ME) + "mailbox = 'Büro & Co'\ninterval = '1h'\nmax_size = '4KiB'"))
            .await;
    let page = "<html><head><title>No</title><style type=3D\"text/css\">p { color: red }</style></head>\
                <body><div>&nbsp;&zwnj;</div><div title=3D'a > b'>Gr=FC=DFe</div><div>1 < 2 &amp; <a href=3D\"https://example.org/x\">more</a></div><blockquote><p>Old</p>words</blockquote>Bye</body></html>";
    for mail in [
        mail(
            "Subject: =?iso-8859-1?Q?Gr=FC=DFe?=\nContent-Type: text/html; charset=iso-8859-1\nContent-Transfer-Encoding: quoted-printable\nMessage-ID: <1@example.org>",
            page,
        ),
        mail(
            "Content-Type: text/plain; charset=shift_jis\nContent-Transfer-Encoding: base64\nMessage-ID: <3@example.org>\nReferences: <1@example.org>\n <2@example.com>",
            "grGC8YLJgr+CzQ==",
        ),
        "\0\u{1}no mail".into(),
        with_attachment("Subject: large", "big.csv", &"QUFB\n".repeat(2000)),
    ] {
        dovecot.deliver(&format!("{ME}/.B&APw-ro &- Co"), mail);
    }
    let all = arrived(&rouse, 3).await;
    assert_eq!(
        field(&all, "text"),
        json!([
            "Grüße\n1 < 2 & more (https://example.org/x)\n> Old\n> words\nBye",
            "こんにちは",
            "See the file."
        ])
    );
    assert_eq!(all[0].data["subject"], "Grüße");
    assert_eq!(
        field(&all[..2], "thread"),
        json!(["1@example.org", "1@example.org"])
    );
    assert_eq!(field(&all, "truncated"), json!([false, false, true]));
    assert!(
        all[2].data["attachments"][0]["omitted"]
            .as_str()
            .unwrap()
            .contains("max_size")
    );
    expect_passed_over(&rouse, "UID 3 cannot be read").await;
    expect_passed_over(&rouse, "stored without an attachment").await;
}

#[tokio::test]
async fn only_a_listed_sender_who_passed_dmarc_is_trusted() {
    let Some(mut dovecot) = Dovecot::start().await else {
        return;
    };
    let rouse = start(&dovecot.keys(ME)).await;
    let (good, forged) = (
        mail("Subject: hello", "Hello"),
        json!(format!("{FRIEND} (unverified)")),
    );
    let cases = [
        (good.clone(), Value::Null),
        (
            good.replace("example.org", "example.net"),
            json!("friend@example.net"),
        ),
        (good.replace(PASSED, "X-Nothing: 1"), forged.clone()),
        (
            format!("{}\n{good}", PASSED.replace("pass", "fail")),
            forged.clone(),
        ),
        (
            good.replace("mx.example.net", "mx.example.org"),
            forged.clone(),
        ),
        (
            good.replace("header.from=example.org", "header.from=example.net"),
            forged.clone(),
        ),
        (
            good.replace("From:", "From: other@example.net\nFrom:"),
            forged.clone(),
        ),
        (good.replace("\nTo:", ", other@example.net\nTo:"), forged),
    ];
    for (mail, _) in &cases {
        dovecot.deliver(ME, mail);
    }
    let all = arrived(&rouse, cases.len()).await;
    assert_eq!(
        field(&all, "untrusted_author"),
        Value::from_iter(cases.map(|(_, author)| author))
    );

    let site = Site::new(&config(&dovecot.keys(ME).replace("verified_by", "#")));
    assert!(
        site.run(["up"])
            .await
            .failure(2)
            .contains("needs `verified_by`")
    );
}

#[tokio::test]
async fn a_mailbox_that_is_renumbered_is_a_gap_and_repeats_no_mail() {
    let Some(mut dovecot) = Dovecot::start().await else {
        return;
    };
    let old = fs::File::open(dovecot.deliver(ME, mail("Subject: from before", "Hello"))).unwrap();
    old.set_modified(std::time::SystemTime::now() - DEADLINE)
        .unwrap();
    let mut rouse = start(&dovecot.keys(ME)).await;
    dovecot.add(0..2).await;
    arrived(&rouse, 2).await;
    rouse.kill().await;
    dovecot.crash().await;
    let mailbox = dovecot.folder.path().join(ME);
    for entry in fs::read_dir(&mailbox).unwrap().flatten() {
        if entry.file_name().to_string_lossy().starts_with("dovecot.") {
            fs::remove_file(entry.path()).unwrap();
        }
    }
    fs::write(mailbox.join("dovecot-uidlist"), "3 V7 N100\n").unwrap();
    dovecot.add(2..3).await;
    rouse.restart().await;
    expect_gap(&rouse, "renumbered").await;
    assert_eq!(
        field(&arrived(&rouse, 3).await, "subject"),
        json!(["0", "1", "2"])
    );
}

#[tokio::test]
async fn mail_that_came_and_went_while_rouse_was_away_is_one_gap() {
    let Some(mut dovecot) = Dovecot::start().await else {
        return;
    };
    let mut rouse = start(&dovecot.keys(ME)).await;
    rouse.kill().await;
    dovecot.add(0..4).await;
    // The server numbers mail when a client looks, as doctor does.
    assert_eq!(diagnosis(&rouse, "it").await.0, "ok");
    for (name, text) in dovecot.mail(ME) {
        if text.contains("Subject: 1") || text.contains("Subject: 3") {
            let path = |part| dovecot.folder.path().join(ME).join(part).join(&name);
            let removed = fs::remove_file(path("new"));
            removed.or_else(|_| fs::remove_file(path("cur"))).unwrap();
        }
    }
    rouse.restart().await;
    expect_gap(&rouse, "up to 2 of the mails").await;
    rouse.restart().await;
    dovecot.add(4..5).await;
    let all = arrived(&rouse, 3).await;
    assert_eq!(field(&all, "subject"), json!(["0", "2", "4"]));
    assert_eq!(gap_marks(&rouse).await, 1);
}

#[tokio::test]
async fn a_mail_that_the_server_cannot_hand_over_holds_up_no_other_and_comes_later() {
    use std::os::unix::fs::PermissionsExt;

    let Some(mut dovecot) = Dovecot::start().await else {
        return;
    };
    let mut rouse = start(&(dovecot.keys(ME) + "interval = '200ms'")).await;
    rouse.kill().await;
    let locked = fs::File::open(dovecot.deliver(ME, mail("Subject: 0", "Hello"))).unwrap();
    locked
        .set_permissions(fs::Permissions::from_mode(0o000))
        .unwrap();
    dovecot.add(1..2).await;
    rouse.restart().await;
    assert_eq!(field(&arrived(&rouse, 1).await, "subject"), json!(["1"]));
    health_when(&rouse, "it", |it| {
        it.warning
            .as_ref()
            .is_some_and(|it| it.contains("UID 1 cannot be fetched"))
    })
    .await;
    locked
        .set_permissions(fs::Permissions::from_mode(0o644))
        .unwrap();
    assert_eq!(
        field(&arrived(&rouse, 2).await, "subject"),
        json!(["1", "0"])
    );
}

#[tokio::test]
async fn doctor_tries_starttls_xoauth2_the_password_and_the_mailbox() {
    let Some(dovecot) = Dovecot::start().await else {
        return;
    };
    let token = async |form: String| match form.contains("grant_type=refresh_token")
        && form.contains("refresh_token=lasting")
    {
        true => (
            axum::http::StatusCode::OK,
            Json(json!({ "access_token": SECRET })),
        ),
        false => (
            axum::http::StatusCode::BAD_REQUEST,
            Json(json!({ "error": "invalid_grant" })),
        ),
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let oauth = format!(
        "oauth = {{ token_url = 'http://{}/', client_id = 'c', refresh_token = 'lasting' }}",
        listener.local_addr().unwrap()
    );
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(token))).into_future());

    let (keys, password) = (dovecot.keys(ME), format!("password = '{SECRET}'"));
    let [plain, secure] = dovecot.ports.each_ref().map(Port::address);
    for (keys, verdict, words) in [
        (
            keys.replace(&format!("imaps://{secure}"), &format!("imap://{plain}")),
            "ok",
            "watches INBOX",
        ),
        (keys.replace(&password, &oauth), "ok", "watches INBOX"),
        (
            keys.replace(&password, &oauth.replace("lasting", "revoked")),
            "fail",
            "invalid_grant",
        ),
        (
            keys.replace(SECRET, "wrong-password"),
            "fail",
            "refuses to sign",
        ),
        (keys.replace("\nca =", "\n#"), "fail", "`ca`"),
        (
            keys.clone() + "mailbox = 'Absent'",
            "fail",
            "check `mailbox`",
        ),
    ] {
        let (found, detail) = diagnosis(&Site::new(&config(&keys)), "it").await;
        assert!(
            found == verdict && detail.contains(words),
            "{keys}: {detail}"
        );
    }
}
