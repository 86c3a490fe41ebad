//! What a configuration keeps from every run.

use rouse_agents::Protected;
use rouse_connect::catalog;
use rouse_gateway::Source;
use rouse_store::Address;

use super::{Config, Tls};

pub(super) fn of(config: &Config) -> Protected {
    let (storage, connections) = (&config.storage, &config.connections);
    let base_dir = &storage.base_dir;
    let mut private = vec![storage.file()];
    private.extend(storage.address.as_ref().and_then(Address::key_file));
    private.extend(storage.configuration.clone());
    // A run that could write these would change its own terms.
    private.extend(config.instruction_files.paths.values().cloned());
    if let Some(Tls::Files(files)) = &config.tls {
        private.push(files.key.clone());
    }
    private.extend(connections.key_file.as_ref().map(|it| it.resolve(base_dir)));
    let sources = config.gateway.sources.values();
    private.extend(sources.clone().flat_map(|it| it.key_files(base_dir)));
    let watched = sources.filter_map(Source::folder);
    let mut folders = Vec::from_iter(watched.map(|it| it.resolve(base_dir)));
    // The catalog holds commands that an install would run as the owner.
    let catalog = connections.catalog.as_ref().map(|it| it.resolve(base_dir));
    folders.push(catalog.unwrap_or_else(|| base_dir.join(catalog::FOLDER)));
    Protected {
        data_dir: storage.data_dir.clone(),
        private,
        reserved: vec![base_dir.join(".env")],
        folders,
        commands: Vec::new(),
        console_port: Some(config.console.port()),
    }
}
