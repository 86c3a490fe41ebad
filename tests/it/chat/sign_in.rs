//! Clients that ask to sign in at the built-in issuer, and the owner's answer in a chat.

use super::{telegram::Telegram, *};
use crate::front_door::app::{self, App, Tokens, sent_back};

#[tokio::test]
async fn the_owner_approves_or_narrows_a_sign_in() {
    let service = Telegram::start().await.unwrap();
    let chat = format!("[destinations.phone]\n{}", service.keys());
    let rouse = Rouse::start(&app::config(&chat)).await;
    let app = App::register(&rouse).await;

    let whole = app.visit(&[]).await.ask().await;
    let request = service.message(whole.id()).await;
    assert_has(&request.text, "It may read and subscribe to all events");
    service.press(Owner, &request, &request.buttons[0]).await;
    outcomes(&rouse, 1).await;
    let code = &sent_back(&whole.reload().await)["code"];
    Tokens::of(app.trade(code, &[]).await);

    let narrowed = app.visit(&[]).await.ask().await;
    let approve = |terms: &str| format!("/approve {} {terms}", narrowed.id());
    service.mention(Stranger, &approve(""));
    service.mention(Owner, &approve("order.* shop = acme"));
    service.message("/approve REQUEST").await;
    assert_eq!(listed(&rouse, &["approve"]).await.len(), 1);
    service.mention(Owner, &approve("order.* shop=acme shop=globex"));
    service.message("Approved. The client may").await;
    let code = &sent_back(&narrowed.reload().await)["code"];
    Tokens::of(app.trade(code, &[]).await);
    let grants = listed(&rouse, &["token", "list"]).await;
    let given = json!([["order.*"], { "shop": ["acme", "globex"] }]);
    let is_given = |it: &Value| json!([it["subscribe"], it["arguments"]]) == given;
    assert!(grants.iter().any(is_given), "{grants:?}");
}
