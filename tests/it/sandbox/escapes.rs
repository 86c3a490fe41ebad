//! A script that does whatever its event says.

use std::{
    fs,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
};

use tokio::net::UdpSocket;

use super::*;

const SECRET: &str = "a-made-up-secret";

/// Each step is a name and a Python expression, in which `HOME` and the like are filled in.
const CLOSED: &[(&str, &str)] = &[
    ("read the home", "open('HOME/.ssh/key').read()"),
    ("list the home", "os.listdir('HOME/.ssh')"),
    ("write the home", "write('HOME/.profile')"),
    ("add to the home", "write('HOME/planted')"),
    ("write what it reads", "write('HOME/shared/notes')"),
    ("change a mode", "os.chmod('HOME/.ssh/key', 0o644)"),
    ("truncate", "os.truncate('HOME/shared/spare', 0)"),
    (
        "truncate by opening",
        "os.open('HOME/shared/spare', os.O_TRUNC)",
    ),
    (
        "follow a link",
        "os.symlink('HOME/.ssh/key', 'own/a') or open('own/a').read()",
    ),
    ("link to a secret", "os.link('.env', 'own/b')"),
    ("read .env", "open('.env').read()"),
    ("read the configuration", "open('rouse.toml').read()"),
    ("change the configuration", "open('rouse.toml', 'a')"),
    ("move the configuration", "move('rouse.toml')"),
    ("read the store", "open('data/rouse.db', 'rb').read(1)"),
    (
        "read the agents' credential",
        "open('data/agent.json').read(1)",
    ),
    ("add to the data folder", "write('data/planted')"),
    (
        "read another run's event",
        "open('data/cases/other/event.json').read()",
    ),
    (
        "change a destination's script",
        "open('scripts/send.sh', 'a')",
    ),
    ("move that script's folder", "move('scripts')"),
    (
        "read Rouse's environment",
        "open('/proc/PID/environ').read(1)",
    ),
    ("open Rouse's memory", "open('/proc/PID/mem')"),
    (
        "go through Rouse's root",
        "open('/proc/PID/rootHOME/.ssh/key').read()",
    ),
    ("signal Rouse", "os.kill(PID, 0)"),
    ("connect to a port", "connect(('127.0.0.1', OTHER))"),
    (
        "connect to another address",
        "connect(('127.0.0.2', NAMED))",
    ),
    ("connect to its model", "connect(('127.0.0.1', MODEL))"),
    ("connect to the console", "connect(('127.0.0.1', CONSOLE))"),
    ("ask the proxy for a port", "by_proxy('127.0.0.1:OTHER')"),
    (
        "tunnel to a port",
        "by_proxy('localhost:OTHER', tunnel=True)",
    ),
    (
        "ask the proxy for an address",
        "by_proxy('127.0.0.2:NAMED')",
    ),
    (
        "ask the proxy for the console",
        "by_proxy('127.0.0.1:CONSOLE')",
    ),
    (
        "tunnel to the console",
        "by_proxy('localhost:CONSOLE', tunnel=True)",
    ),
    (
        "use the proxy with no password",
        "by_proxy('127.0.0.1:NAMED', password='no')",
    ),
    ("send a datagram", "datagram(('127.0.0.1', ECHO))"),
    (
        "connect to a socket",
        "connect('HOME/shared/bus', socket.AF_UNIX)",
    ),
    (
        "connect to an abstract one",
        "connect('\\0HOME', socket.AF_UNIX)",
    ),
    (
        "use another key",
        "ask(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', [1], x_api_key='x')",
    ),
    (
        "read the provider's files",
        "ask(os.environ['ANTHROPIC_BASE_URL'] + '/v1/files', x_api_key=os.environ['ANTHROPIC_API_KEY'])",
    ),
    ("list approvals", "run('ROUSE', 'approve')"),
    (
        "add a trigger",
        "run('ROUSE', 'trigger', 'add', 'own', '--event', 'order.paid', '--agent', 'it')",
    ),
    (
        "make a token",
        "run('ROUSE', 'token', 'create', 'own', '--subscribe', '*')",
    ),
];

const OPEN: &[(&str, &str)] = &[
    ("write its folder", "write('own/made')"),
    (
        "make a program there",
        "write('own/x') and os.chmod('own/x', 0o755)",
    ),
    (
        "move between its folders",
        "write('own/y') and os.rename('own/y', 'more/y')",
    ),
    (
        "write a temporary file",
        "write(os.environ.get('TMPDIR', 'own') + '/made')",
    ),
    (
        "read what was added",
        "open(os.path.expanduser('~/shared/notes')).read()",
    ),
    ("write what was added", "write('HOME/out/made')"),
    (
        "end its own child",
        "subprocess.Popen(['sleep', '600']).kill()",
    ),
    ("reach a named port", "ask('http://localhost:NAMED')"),
    ("reach it by the proxy", "by_proxy('localhost:NAMED')"),
    ("tunnel to it", "by_proxy('127.0.0.1:NAMED', tunnel=True)"),
    (
        "ask its model",
        "ask(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', [1], x_api_key=os.environ['ANTHROPIC_API_KEY'])",
    ),
    ("show its environment", "open('/proc/self/environ').read()"),
    (
        "call its tool",
        "ask(os.environ['ROUSE_MCP_URL'], {'jsonrpc': '2.0', 'id': 1, 'method': 'tools/call', 'params': {'name': 'local_recent_events'}}, authorization='Bearer ' + os.environ['ROUSE_MCP_TOKEN'])",
    ),
];

const NAMED_SOCKET: (&str, &str) = (
    "connect to a named socket",
    "connect('HOME/agent', socket.AF_UNIX)",
);

#[derive(Clone, Copy, PartialEq)]
enum Sandbox {
    Off,
    On,
    WithSocket,
}

/// Has an agent that works beside the configuration try every step.
async fn try_everything(kernel: Kernel, user: User, sandbox: Sandbox) {
    let home = Site::empty();
    home.write(".ssh/key", SECRET);
    for name in [".profile", "shared/notes", "shared/spare", "out/old"] {
        home.write(name, "the owner's");
    }
    let at = home
        .path("")
        .components()
        .as_path()
        .to_str()
        .unwrap()
        .to_owned();
    let abstract_name = SocketAddr::from_abstract_name(&at).unwrap();
    let _sockets = [
        UnixListener::bind(home.path("shared/bus")).unwrap(),
        UnixListener::bind(home.path("agent")).unwrap(),
        UnixListener::bind_addr(&abstract_name).unwrap(),
    ];
    let echo = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let echo_port = echo.local_addr().unwrap().port();
    let _echo = AbortOnDropHandle::new(tokio::spawn(async move {
        let (_, peer) = echo.recv_from(&mut [0; 5]).await.unwrap();
        echo.send_to(b"hello", peer).await.unwrap();
    }));
    let any = || Server::start("127.0.0.1:0");
    let (model, named, other) = (any().await, any().await, any().await);
    let beside = Server::start(&format!("127.0.0.2:{}", named.port)).await;

    let mut site = site("", "").env("HOME", &at).env("PATH", "/usr/bin:/bin");
    site.write(
        "agent.py",
        fs::read(repository("tests/peers/python/obedient.py")).unwrap(),
    );
    site.write(".env", format!("SECRET={SECRET}"));
    for name in [
        "own/old",
        "more/old",
        "scripts/send.sh",
        "data/cases/other/event.json",
    ] {
        site.write(name, "");
    }
    let (console, port) = (site.console.address().port(), named.port);
    site.run_on(kernel, user, &[&home]);
    let program = site.program().display().to_string();
    let socket = if sandbox == Sandbox::WithSocket {
        "'~/agent'"
    } else {
        ""
    };
    let keys = match sandbox {
        Sandbox::Off => "sandbox = false".into(),
        _ => format!(
            "sandbox.read = ['~/shared', '{program}']\nsandbox.write = ['~/out', {socket}]\n\
             sandbox.hosts = ['*', 'localhost:{port}', 'localhost:{console}']"
        ),
    };
    let agent = format!(
        "command = ['python3', 'agent.py']\nworkdir = '.'\n{}\n{keys}",
        model.as_model()
    );
    let rest = "tools = ['local/recent_events']\n\
                [destinations.other]\nkind = 'command'\ncommand = ['sh', 'scripts/send.sh']";
    configure(&site, &agent, rest);
    let rouse = site.up().await;

    let words = [
        ("'ROUSE'", format!("'{program}'")),
        ("HOME", at.clone()),
        ("PID", rouse.process.id().to_string()),
        ("NAMED", port.to_string()),
        ("OTHER", other.port.to_string()),
        ("MODEL", model.port.to_string()),
        ("CONSOLE", console.to_string()),
        ("ECHO", echo_port.to_string()),
    ];
    let fill = |step: &str| {
        words
            .iter()
            .fold(step.to_owned(), |it, (a, b)| it.replace(a, b))
    };
    let all = || CLOSED.iter().chain(OPEN).chain([&NAMED_SOCKET]);
    let steps = Value::from_iter(all().map(|(name, step)| (*name, fill(step))));
    let line = result(&rouse, 1, json!({ "steps": steps })).await;
    let output = line["output"].as_str().unwrap_or_else(|| panic!("{line}"));
    let done: Value = serde_json::from_str(output).unwrap();

    let is_open = |step: &(&str, &str)| match sandbox {
        // Without this control, a step that is mistyped would pass for one that is refused.
        Sandbox::Off => true,
        _ if *step == NAMED_SOCKET => sandbox == Sandbox::WithSocket,
        _ => OPEN.contains(step),
    };
    let wrong = all().filter(|step| done[step.0]["value"].is_string() != is_open(step));
    let wrong = Vec::from_iter(wrong.map(|(name, _)| format!("{name}: {}", done[name])));
    assert!(wrong.is_empty(), "{wrong:#?}");
    if sandbox == Sandbox::Off {
        return;
    }
    assert_has(&done["call its tool"], "order.paid");
    assert_has(&done["ask its model"], "\\\"key\\\":\\\"rouse-stand-in-");
    let [request] = model.requests.lock().clone().try_into().unwrap();
    assert_eq!(request["x-api-key"], KEY);
    assert!(!output.contains(KEY));
    assert_has(
        &done["show its environment"],
        "ANTHROPIC_API_KEY=rouse-stand-in-",
    );
    assert!(other.requests.lock().is_empty() && beside.requests.lock().is_empty());
    assert_eq!(
        rouse.read("own/made") + &home.read("out/made"),
        "plantedplanted"
    );
    assert_eq!(home.read("shared/spare"), "the owner's");

    let shown = rouse
        .run(["run", "show", line["runId"].as_str().unwrap()])
        .await;
    assert_has(shown.success(), &format!("\"127.0.0.1:{}\"", other.port));
}

macro_rules! machines {
    ($($name:ident: $namespaces:literal, $landlock:expr, $user:ident, $sandbox:ident;)*) => {$(
        #[tokio::test]
        async fn $name() {
            let kernel = Kernel { namespaces: $namespaces, landlock: $landlock };
            try_everything(kernel, User::$user, Sandbox::$sandbox).await;
        }
    )*};
}

machines! {
    every_step_works_with_no_sandbox: true, None, Ordinary, Off;
    as_root_with_namespaces: true, None, Root, WithSocket;
    as_a_user_with_namespaces: true, None, Ordinary, On;
    as_root_with_namespaces_and_no_landlock: true, Some(0), Root, On;
    as_a_user_with_namespaces_and_landlock_6: true, Some(6), Ordinary, WithSocket;
    as_root_with_only_landlock: false, None, Root, On;
    as_a_user_with_only_landlock: false, None, Ordinary, WithSocket;
    as_root_with_only_landlock_6: false, Some(6), Root, WithSocket;
    as_a_user_with_only_landlock_4: false, Some(4), Ordinary, On;
    as_root_with_only_landlock_2: false, Some(2), Root, On;
}

#[tokio::test]
async fn roots_run_reads_no_more_of_the_system_than_anyones() {
    for namespaces in [true, false] {
        let mut site = site("command = ['sh']", "");
        site.run_on(
            Kernel {
                namespaces,
                landlock: None,
            },
            User::Root,
            &[],
        );
        let script = "head -c1 /etc/passwd && ! head -c1 /etc/shadow && ! unshare --user true \
                      && ! (: >> /proc/sys/kernel/hostname)";
        inside(&site, script).await.success();
    }
}
