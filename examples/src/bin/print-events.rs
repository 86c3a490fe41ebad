//! A client: `print-events http://127.0.0.1:8000/mcp clock.beat`.

use rouse_client::{Connection, Http, Update};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, url, name] = Vec::from_iter(std::env::args())
        .try_into()
        .map_err(|_| "usage: print-events URL EVENT")?;
    let server = Connection::http(Http::new(url.parse()?))?;
    let mut subscription = server.subscribe(name).start();

    while let Some(batch) = subscription.next_batch(100).await {
        for update in batch.updates() {
            match update {
                Update::Event(event) => println!("{}", serde_json::to_string(&event.data)?),
                Update::Fault { error, .. } => eprintln!("trying again: {error}"),
                Update::Ended(reason) => return Err(reason.clone().into()),
                _ => {}
            }
        }
        // To survive a restart, store the events and `batch.cursor()` before this.
        batch.ack();
    }
    Ok(())
}
