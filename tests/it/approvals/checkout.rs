//! A request shows that a trigger gets a checkout, and may push.

use super::*;

#[tokio::test]
async fn the_owner_is_shown_the_checkout_and_what_its_pull_requests_may_change() {
    let forge = "
        [sources.hub]
        kind    = 'github'
        secret  = 'a-webhook-secret'
        token   = 'a-token-that-is-never-sent'
        api_url = 'http://${LISTEN}/api/v3'
        [agents.coder]
        command = ['cat']
        [destinations.pr]
        kind            = 'pull-request'
        source          = 'hub'
        allow_workflows = true
    ";
    let rouse = Rouse::start(&config("", forge)).await;
    let agent = Agent::of(&rouse).await;
    let mut terms = json!({
        "server": "local", "name": "hub.issues.opened", "agent": "coder", "deliver": "pr",
    });
    let error = agent.refused("subscribe_event", terms.clone()).await;
    assert_has(&error, &["needs `checkout = true`"]);

    terms["checkout"] = true.into();
    agent.ask(terms).await;
    let (shown, place) = (
        rouse.run(["approve"]).await.success(),
        rouse.listen.address(),
    );
    let checkout =
        format!("true  (the agent gets all branches of each event's repository at {place}");
    let deliver = format!("pull-request through hub (it may change CI's workflows) at {place}");
    assert_has(&shown, &[&checkout, &deliver]);
}
