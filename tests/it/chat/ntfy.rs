//! A real ntfy server, and a phone that does what the buttons say.

use std::process::Command;

use super::*;

const TOPIC: &str = "a-topic-that-nobody-guesses";

pub(super) struct Ntfy {
    origin: String,
    _server: Process,
    _folder: Site,
}

impl Ntfy {
    async fn start_with(settings: &str) -> Option<Self> {
        let (mut command, folder) = (Command::new(conda_program("ntfy")?), Site::empty());
        let address = folder.listen.address().to_string();
        folder.write(
            "server.yml",
            format!("visitor-request-limit-exempt-hosts: 127.0.0.1\n{settings}"),
        );
        command
            .args(["serve", "--listen-http", &address, "--config"])
            .arg("server.yml")
            .current_dir(folder.path(""));
        let (_server, origin) = (Process::spawn(command), format!("http://{address}"));
        wait_until("ntfy", async || {
            http()
                .get(format!("{origin}/v1/health"))
                .send()
                .await
                .is_ok()
        })
        .await;
        Some(Self {
            origin,
            _server,
            _folder: folder,
        })
    }

    /// Every message in the topic, with the updates of earlier ones.
    async fn published(&self) -> Vec<Value> {
        let all = Reply::of(http().get(format!("{}/{TOPIC}/json?poll=1", self.origin))).await;
        all.body.lines().map(|line| line.parse().unwrap()).collect()
    }
}

impl Service for Ntfy {
    async fn start() -> Option<Self> {
        Self::start_with("").await
    }

    fn keys(&self) -> String {
        format!(
            "kind = 'ntfy'\nurl = '{}'\ntopic = '{TOPIC}'\nowners = 'subscribers'",
            self.origin
        )
    }

    async fn messages(&self) -> Vec<Shown> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let mut all = Vec::<Shown>::new();
        for message in self.published().await {
            let id = text(message.get("sequence_id").unwrap_or(&message["id"]));
            let actions = message["actions"].as_array().into_iter().flatten();
            all.retain(|it| it.id != id);
            all.push(Shown {
                id,
                text: text(&message["title"]) + "\n" + &text(&message["message"]),
                buttons: actions.map(|it| text(&it["body"])).collect(),
                ..Shown::default()
            });
        }
        all
    }

    /// A stranger cannot read the topic, and so has to guess the button's data.
    async fn press(&self, person: Person, message: &Shown, data: &str) {
        let published = self.published().await;
        let action = &published.iter().find(|it| it["id"] == *message.id).unwrap()["actions"][0];
        let body = if person == Owner { data } else { "y:1234" };
        let sent = Reply::of(
            http()
                .post(action["url"].as_str().unwrap())
                .body(body.to_owned()),
        );
        assert_eq!(sent.await.status, 200);
    }
}

#[tokio::test]
async fn set_up_makes_a_private_topic_and_a_guessable_one_is_refused() {
    let Some(ntfy) = Ntfy::start().await else {
        return;
    };
    let site = Site::new(PUBLISHER);
    let add = [
        "chat",
        "add",
        "ntfy",
        "--name",
        "phone",
        "--url",
        &ntfy.origin,
    ];
    let said = site.run(add).await.failure(0);
    let saved = site.read(".env");
    assert_has(
        &said,
        saved.trim().strip_prefix("PHONE_PRIVATE_TOPIC=").unwrap(),
    );
    assert_has(&finding(&site).await, "nothing is in the way");
    assert_has(&site.run(add).await.failure(2), "already");

    site.write(".env", "PHONE_PRIVATE_TOPIC=builds");
    assert_has(
        &site.run(["up"]).await.failure(2),
        "whoever can read this topic can approve",
    );
}

#[tokio::test]
async fn a_sign_in_gets_buttons_but_many_do_not_flood_the_chat() {
    let Some(ntfy) = Ntfy::start().await else {
        return;
    };
    let issuer = "public_url = 'http://${LISTEN}'\noauth.issuer = 'builtin'";
    let rouse = Rouse::start(&format!(
        "{issuer}\n{PUBLISHER}\n[destinations.phone]\n{}",
        ntfy.keys()
    ))
    .await;
    let mut ids = Vec::new();
    for _ in 0..7 {
        ids.push(crate::front_door::ask_to_sign_in(&rouse).await);
    }
    let request = ntfy.message(&ids[4]).await;
    ntfy.press(Owner, &request, &request.buttons[1]).await;
    ntfy.message("it was denied by a subscriber").await;
    settled(&rouse).await;
    assert_eq!(ntfy.messages().await.len(), 5);
}

#[tokio::test]
async fn a_press_is_read_that_the_server_had_yet_to_cache_when_rouse_subscribed() {
    let slow = "cache-file: cache.db\ncache-batch-size: 100\ncache-batch-timeout: 3s";
    let Some(ntfy) = Ntfy::start_with(slow).await else {
        return;
    };
    let site = Site::new(&format!("[destinations.phone]\n{}", ntfy.keys()));
    let press = http().post(format!("{}/{TOPIC}-replies", ntfy.origin));
    assert_eq!(Reply::of(press.body("y:00")).await.status, 200);
    assert_has(&outcomes(&*site.up().await, 1).await[0], "no such button");
}
