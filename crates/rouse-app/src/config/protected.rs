//! What a configuration keeps from every run.

use rouse_agents::Protected;
use rouse_gateway::Source;

use super::{Config, Tls};

pub(super) fn of(config: &Config) -> Protected {
    let (storage, connections) = (&config.storage, &config.connections);
    let base_dir = &storage.base_dir;
    let mut private = vec![base_dir.join(".env"), storage.file()];
    private.extend(storage.configuration.clone());
    // A run that could write these would change its own terms.
    private.extend(config.instruction_files.paths.values().cloned());
    if let Some(Tls::Files(files)) = &config.tls {
        private.push(files.key.clone());
    }
    // The catalog holds commands that an install would run as the owner.
    let named = connections.key_file.iter().chain(&connections.catalog);
    let sources = config.gateway.sources.values();
    let named = named.chain(sources.flat_map(Source::key_files));
    private.extend(named.map(|path| path.resolve(base_dir)));
    Protected {
        data_dir: storage.data_dir.clone(),
        private,
        commands: Vec::new(),
        console_port: Some(config.console.port()),
    }
}
