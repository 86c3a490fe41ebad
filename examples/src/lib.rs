//! An rmcp server with Events added. `ticker-stdio` and `ticker-http` serve it.

use std::time::Duration;

use rmcp::model::{CustomRequest, CustomResult, ServerCapabilities, ServerConfig, object};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use rouse_server::{Event, EventType, Events, Filter, Log, Settings, StartError};
use serde_json::json;

#[derive(Clone)]
pub struct Ticker {
    events: Events,
}

// Your tools, prompts and resources stay as they are. These two methods add all three modes.
impl ServerHandler for Ticker {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(Events::advertise(ServerCapabilities::default()))
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        context: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        self.events.handle(request, context).await
    }
}

impl Ticker {
    pub async fn start(log: Log) -> Result<Self, StartError> {
        let beat = EventType::new("clock.beat", "The clock beat, as it does twice a second.")
            .filter(Filter::new("sound").one_of(["tick", "tock"]));
        let mut settings = Settings::default();
        settings.allow_loopback = true; // Only so that you can try webhooks on one machine.
        let events = Events::builder().event_types([beat]).log(log);
        let events = events.settings(settings).start().await?;

        let publisher = events.publisher().clone();
        tokio::spawn(async move {
            for sound in ["tick", "tock"].iter().cycle() {
                tokio::time::sleep(Duration::from_millis(500)).await;
                let event = Event::new("clock.beat", object(json!({ "sound": sound })));
                if let Err(error) = publisher.publish(event).await {
                    eprintln!("a beat was not stored: {error}");
                }
            }
        });
        Ok(Self { events })
    }
}
