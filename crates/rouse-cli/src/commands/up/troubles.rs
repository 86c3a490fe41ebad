//! Tells the owner, through `notify`, of subscribers that have stopped getting events.

use std::time::Duration;

use rouse_host::Notice;
use rouse_server::trouble::{Trouble, TroubleKind};
use rouse_store::Store;
use tokio::sync::mpsc;

/// One host that fails may suspend thousands of subscriptions. After a notice, the news of this
/// long is gathered into the next.
const QUIET: Duration = Duration::from_secs(5 * 60);
const NAMED_IN_A_NOTICE: usize = 5;

pub(super) async fn notify(troubles: mpsc::Receiver<Trouble>, store: Store) {
    let tell = |notice| {
        let stored = store.write(move |tx| rouse_host::notify(tx, &notice));
        async {
            if let Err(error) = stored.await {
                tracing::error!("cannot store a notice about subscriptions: {error}");
            }
        }
    };
    relay(troubles, tell).await;
}

async fn relay<F: Future<Output = ()>>(
    mut troubles: mpsc::Receiver<Trouble>,
    tell: impl Fn(Notice) -> F,
) {
    let mut news = Vec::new();
    while troubles.recv_many(&mut news, usize::MAX).await > 0 {
        let reason = match news[0].kind {
            TroubleKind::Suspended(_) => "subscription_suspended",
            TroubleKind::Lapsed | TroubleKind::Dropped(_) => "subscription_lapsed",
        };
        tell(Notice::new(reason, describe(&news))).await;
        news.clear();
        tokio::time::sleep(QUIET).await;
    }
}

fn describe(news: &[Trouble]) -> String {
    let mut lines: Vec<_> = news.iter().take(NAMED_IN_A_NOTICE).map(sentence).collect();
    if let more @ 1.. = news.len() - lines.len() {
        lines.push(format!("And at least {more} more."));
    }
    lines.push("`rouse subscription list` shows how each subscription is doing.".to_owned());
    lines.join("\n")
}

fn sentence(trouble: &Trouble) -> String {
    let fate = match trouble.kind {
        TroubleKind::Suspended(error) => format!(
            "is suspended ({}). Its events are held, and go out when the callback answers again",
            error.as_str()
        ),
        TroubleKind::Lapsed => "has lapsed, as its client did not refresh it. It gets no events until the client subscribes again".to_owned(),
        TroubleKind::Dropped(error) => format!(
            "was ended, as its callback failed ({}) for longer than `retention`",
            error.as_str()
        ),
    };
    let Trouble {
        subscription,
        event,
        host,
        ..
    } = trouble;
    format!("The subscription of {host} to {event} ({subscription}) {fate}.")
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_news_is_one_notice_at_once_and_one_later() {
        let (sender, troubles) = mpsc::channel(100);
        let flood = async move {
            for _ in 0..20 {
                let trouble = Trouble {
                    subscription: "sub_1".into(),
                    event: "order.paid".into(),
                    host: "hooks.example".into(),
                    kind: TroubleKind::Lapsed,
                };
                sender.send(trouble).await.unwrap();
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        let told = Mutex::new(Vec::new());
        let tell = |notice| {
            told.lock().unwrap().push(format!("{notice:?}"));
            async {}
        };
        tokio::join!(flood, relay(troubles, tell));

        let [first, second] = told.into_inner().unwrap().try_into().unwrap();
        assert_eq!(first.matches("has lapsed").count(), 1);
        assert!(second.contains("at least 14 more"), "{second}");
    }
}
