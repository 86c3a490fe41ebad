//! The demo's agent: a script, or a real preset.

use std::env;

/// The part of the configuration that is worth showing, with three words in capitals to fill in.
const TRIGGER: &str = include_str!("trigger.toml.in");

/// The folder of the script, which keeps its prompt there.
pub(super) const WORKDIR: &str = "agent";

/// A real agent has no tools here, so it is asked only for what the event can tell.
const TASK: &str = "Say in a few sentences what failed, a likely cause, and what to check first.";

pub(super) fn configuration(preset: Option<&str>) -> String {
    let (name, keys, task) = match rouse_agents::presets().find(|it| Some(it.name) == preset) {
        None => (
            "stand-in",
            format!(
                "command = [\"sh\", \"agent.sh\"]   # for a real one: rouse demo --agent claude\n\
                 workdir = \"{WORKDIR}\"{}",
                // The script is Rouse's own, and reads only Rouse's own event.
                rouse_agents::sandbox_health().map_or("\nsandbox = false", |_| "")
            ),
            "Find the likely cause and propose a fix.",
        ),
        Some(agent) => {
            let variables = agent.sign_in_variables.iter();
            let set = variables.filter(|name| env::var(name).is_ok_and(|value| !value.is_empty()));
            let env = String::from_iter(set.map(|name| format!("\nenv.{name} = \"${{{name}}}\"")));
            ("triage", format!("preset = {:?}{env}", agent.name), TASK)
        }
    };
    (TRIGGER.replace("AGENT", name).replace("TASK", task)).replace("KEYS", &keys)
}
