//! The server from outside: requests go through rmcp's HTTP service, and deliveries to hyper's
//! server on a network in memory. The clock is tokio's paused one, so days pass in milliseconds.

mod network;
mod world;

/// Runs each named test, an `async fn(Kind)`, on every kind of log.
macro_rules! on_every_log {
    ($($test:ident),* $(,)?) => {
        on_log!(memory, Memory, $($test),*);
        on_durable_logs!($($test),*);
    };
}

/// Runs each named test on the logs that survive a restart.
macro_rules! on_durable_logs {
    ($($test:ident),* $(,)?) => {
        on_log!(sqlite, Sqlite, $($test),*);
        on_log!(postgres, Postgres, $($test),*);
    };
}

macro_rules! on_log {
    ($module:ident, $kind:ident, $($test:ident),*) => {
        mod $module {$(
            #[tokio::test(start_paused = true)]
            async fn $test() {
                let kind = $crate::tests::world::Kind::$kind;
                if kind.is_available() {
                    super::$test(kind).await;
                }
            }
        )*}
    };
}

mod backlog;
mod delivery;
mod durability;
mod egress;
mod endings;
mod evolution;
mod gaps;
mod log;
mod push;
mod replicas;
mod requests;
mod rights;
mod room;
mod subscribing;
