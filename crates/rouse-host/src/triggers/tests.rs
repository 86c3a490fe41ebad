use super::{Config, Trigger};
use crate::gate::Rate;

const AGENT: &str = "[agents.a]\ncommand = ['cat']\n";
const TRIGGER: &str = "[triggers.t]\nevent = 'e'\nagent = 'a'\n";

fn load(text: &str) -> Result<Config, String> {
    let config: Config = toml::from_str(text).map_err(|error| error.message().to_owned())?;
    config.check().map_err(|problem| problem.to_string())?;
    Ok(config)
}

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let error = load(text).unwrap_err();
    assert!(error.contains(expected), "{error}");
}

#[test]
fn an_event_and_an_agent_make_a_trigger() {
    let config = load(&format!("{AGENT}{TRIGGER}")).unwrap();
    assert_eq!(
        serde_json::to_value(&config.triggers["t"]).unwrap(),
        serde_json::json!({
            "server": "local", "event": "e", "arguments": {}, "agent": "a",
            "instructions": "Summarize this event in a few sentences.",
            "tools": [], "deliver": ["log"], "mode": "auto", "max_runs": "60/h",
            "max_daily_cost": "$10", "max_echoes": 5, "retry": ["10s", "1m"],
        })
    );
}

#[test]
fn an_invalid_term_is_refused_with_the_valid_choices() {
    assert_refused(TRIGGER, r#"t.agent: there is no agent "a"; add [agents.a]"#);
    for (line, expected) in [
        ("server = 'far'", r#"add [servers.far], or use "local""#),
        (
            "deliver = ['log', 'x']",
            "t.deliver: there is no destination",
        ),
        ("deliver = []", "t.deliver: name a destination"),
        (
            &format!("retry = {:?}", ["1s"; 21]),
            "t.retry: give at most 20",
        ),
        ("max_runs = 60", r#"like "60/h""#),
        ("tools = ['far/*']", r#"t.tools: there is no server "far""#),
        ("tools = ['*']", r#"like "github/get_*""#),
        (
            "server = 's'\n[servers.s]\ncommand = ['s']\nevents = false",
            "remove its `events = false`",
        ),
        ("mode = 'pull'", "`poll`"),
        ("where = 'total > 1'", "`data.total`"),
        ("batch.key = 'data.'", "Write CEL"),
        ("batch.keep = 'first'", "`latest`"),
        ("max_daily_cost = 0", "above zero"),
        ("max_daily_cost = '5 EUR'", "US dollars"),
    ] {
        assert_refused(&format!("{AGENT}{TRIGGER}{line}"), expected);
    }
}

#[test]
fn the_gates_keys_survive_being_stored() {
    let keys = "where = 'data.n > 1'\nbatch.key = 'name'\nmax_daily_cost = 0.07\ntimeout = '90s'";
    let terms = &load(&format!("{AGENT}{TRIGGER}{keys}")).unwrap().triggers["t"];
    let stored = serde_json::to_string(terms).unwrap();
    assert_eq!(serde_json::from_str::<Trigger>(&stored).unwrap(), *terms);
    let as_number = stored.replace(r#""$0.07""#, "0.07");
    assert_ne!(as_number, stored);
    assert_eq!(serde_json::from_str::<Trigger>(&as_number).unwrap(), *terms);
}

#[test]
fn the_agent_none_needs_no_table_and_takes_no_tools() {
    let trigger = "[triggers.t]\nevent = 'e'\nagent = 'none'\n";
    assert!(!load(trigger).unwrap().triggers["t"].has_agent());
    assert_refused(&format!("{trigger}tools = ['local/*']"), "no agent to use");
    assert_refused("[agents.none]\ncommand = ['cat']", "another name");
}

#[test]
fn a_triggers_name_must_fit_in_a_url() {
    for name in ["a/b", "..", "", "a b", &"x".repeat(101)] {
        let text = format!("{AGENT}[triggers.'{name}']\nevent = 'e'\nagent = 'a'");
        assert_refused(&text, "part of a URL");
    }
}

#[test]
fn a_server_is_either_a_url_or_a_command() {
    for (keys, expected) in [
        ("", "either `url` or `command`"),
        ("url = 'http://a'\ncommand = ['b']", "not both"),
        ("url = 'localhost:7411/mcp'", "a whole address"),
        ("url = 'http://a'\nenv = {}", "takes `headers`"),
        ("command = ['b']\nheaders = {}", "takes `env`"),
        ("command = []", "s.command: name a program"),
        ("command = ['b']\nenv = { 'A=B' = '' }", "without `=`"),
        ("url = 'http://a'\nheaders = { 'a b' = 'c' }", "header name"),
        ("url = 'http://a'\nheaders = { a = \"b\\n\" }", "line break"),
    ] {
        assert_refused(&format!("[servers.s]\n{keys}"), expected);
    }
    assert_refused("[servers.'a/b']\nurl = 'http://a'", "letters, digits");
    assert_refused("[servers.local]\nurl = 'http://a'", "another name");
}

#[test]
fn rates_read_and_show_as_written() {
    for text in ["60/h", "1/s", "500/d", "5/10m", "2/100ms"] {
        assert_eq!(text.parse::<Rate>().unwrap().to_string(), text);
    }
    for text in ["60", "0/h", "-1/h", "1.5/h", "60/", "60/0s", "60/x"] {
        assert!(text.parse::<Rate>().is_err(), "{text}");
    }
}

#[test]
fn debug_output_shows_no_secret() {
    let config = load(
        "[servers.web]\nurl = 'https://u:hunter2@a/hunter2?k=hunter2'\nheaders = { K = 'hunter2' }
         [servers.child]\ncommand = ['s', 'hunter2']\nenv = { K = 'hunter2' }
         [agents.a]\ncommand = ['a', 'hunter2']\nargs = ['hunter2']\nenv = { K = 'hunter2' }",
    );
    let shown = format!("{:?}", config.unwrap());
    assert!(shown.contains("child") && !shown.contains("hunter2"));
}

#[test]
fn a_model_url_may_have_tools_and_then_runs_only_for_trusted_authors() {
    let model = "[agents.a]\nurl = 'http://localhost/v1'\nmodel = 'm'";
    let text = format!("{model}\n{TRIGGER}tools = ['local/*']");
    let config = load(&text).unwrap();
    let authors = config.triggers["t"].authors(config.agents.get("a"));
    assert_eq!(serde_json::json!(authors), "trusted");
}
