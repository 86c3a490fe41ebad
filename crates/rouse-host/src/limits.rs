//! The host's part of `[limits]`.

use std::{
    num::{NonZeroU32, NonZeroU64, NonZeroUsize},
    time::Duration,
};

use rouse_config::SizeLimit;

const MIB: u64 = 1 << 20;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

rouse_config::limits! {
    /// The host's bounds. Each field is the key of the same name in `[limits]`.
    #[derive(Debug, Clone)]
    pub struct Limits, LimitKeys {
        /// How long Rouse waits for the runs under way when it is told to stop.
        drain: Duration as rouse_config::Duration = Duration::from_secs(30),
        /// The most events without a result that one trigger may hold in its inbox.
        inbox_events: u64 as NonZeroU64 = 10_000,
        /// The most runs at the same time, over all triggers.
        concurrent_runs: usize as NonZeroUsize = 4,
        /// The largest answer that an agent may give.
        run_output: u64 as SizeLimit = MIB,
        /// The most bytes of its events' files, such as attachments, that one run gets.
        run_files: u64 as SizeLimit = 256 * MIB,
        /// How many times a crash of Rouse may interrupt one run before the run fails.
        run_attempts: u32 as NonZeroU32 = 10,
        /// Rouse sends you a notice when this many runs of one trigger fail in a row.
        failing_runs: u32 as NonZeroU32 = 3,
        /// After a delivery has failed this many times, later deliveries may pass it.
        result_attempts: u32 as NonZeroU32 = 5,
        /// The most messages that one answer may fill in a chat.
        result_parts: usize as NonZeroUsize = 10,
        /// How long one request to a destination, or one run of its command, may take.
        result_timeout: Duration as rouse_config::Duration = Duration::from_secs(60),
        /// The most tool calls in one attempt at a run. Refused calls count too.
        tool_calls: u64 as NonZeroU64 = 1000,
        /// The largest request that a run may send to its tools.
        tool_request: u64 as SizeLimit = 16 * MIB,
        /// The largest request to `/hooks/{trigger}`.
        hook_body: u64 as SizeLimit = 4 * MIB,
        /// How long Rouse keeps a run that is finished and delivered, or an undecided event.
        run_retention: Duration as rouse_config::Duration = 30 * DAY,
        /// How long Rouse keeps an event that did not pass a trigger's `where`. If `retention` is
        /// shorter than the default, that applies instead.
        filtered_retention: Duration as rouse_config::Duration = 7 * DAY,
        /// How long a trigger remembers an event's id, so that it can drop a repeat. Only the time
        /// when the trigger is caught up counts.
        key_retention: Duration as rouse_config::Duration = 7 * DAY,
        /// How long an agent's request for a trigger waits for your decision.
        approval_timeout: Duration as rouse_config::Duration = Duration::from_secs(60 * 60),
        /// The most requests for triggers that may wait for your decision at once, and the most
        /// calls of one trigger.
        pending_approvals: u64 as NonZeroU64 = 100,
        /// The shortest time between the ticks of a schedule, or the fetches of a URL, that an
        /// agent may ask for.
        asked_interval: Duration as rouse_config::Duration = Duration::from_secs(60),
        /// How long a run waits for your verdict on a call in `ask`. A later verdict starts a new
        /// run. Most agents give up on a call after a minute.
        ask_wait: Duration as rouse_config::Duration = Duration::from_secs(30),
        /// How long a call in `ask` waits for your verdict before it lapses.
        ask_timeout: Duration as rouse_config::Duration = 7 * DAY,
        /// The largest arguments of a call in `ask`, all of which you are shown.
        ask_size: u64 as SizeLimit = 64 << 10,
        /// Rouse closes a case in which nothing has happened for this long.
        case_idle: Duration as rouse_config::Duration = 30 * DAY,
        /// The most runs that may follow one another in a chain, not counting the first.
        chain_depth: u32 as NonZeroU32 = 5,
    }
}
