use super::*;
use crate::triggers::{ECHO, config, publish};

#[tokio::test]
async fn any_replica_takes_a_reply_and_the_next_holder_goes_on_from_the_record() {
    let Some(sites) = sites(ECHO, &config("case = 'data.shop'")) else {
        return;
    };
    let replicas = up(sites).await;
    publish(&replicas[1], &["a"]).await;
    let case = results(&replicas, 1).await[0]["caseId"].take();
    let answer_to = async |words: &str, count: usize| {
        let reply = ["case", "reply", case.as_str().unwrap(), words];
        replicas[1].run(reply).await.success();
        let last = results(&replicas, count).await.pop().unwrap();
        let output = last["output"].as_str().unwrap().to_owned();
        assert!(last["caseId"] == case && output.contains(words), "{last}");
        output
    };
    assert!(
        !answer_to("Ship it.", 2)
            .await
            .contains("conversation is gone")
    );
    replicas[0].terminate().await.success();
    let moved = answer_to("Is it shipped?", 3).await;
    assert!(
        moved.contains("conversation is gone") && moved.contains("Ship it."),
        "{moved}"
    );
}
