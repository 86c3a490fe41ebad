//! A certificate in files, which another program renews.

use std::{fs, sync::Arc, time::Duration};

use rouse_config::Problem;

use super::Certificates;
use crate::config::TlsFiles;

const RECHECK: Duration = Duration::from_secs(1);

pub(super) fn serve(files: TlsFiles, served: Arc<Certificates>) -> Result<(), Problem> {
    // Contents are compared, since a renewal may move a link, replace a file or write in place.
    let read = |files: &TlsFiles| [&files.certificate, &files.key].map(|path| fs::read(path).ok());
    let mut seen = read(&files);
    served.current.store(Some(Arc::new(files.load()?)));
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(RECHECK).await;
            let contents = read(&files);
            if contents == seen {
                continue;
            }
            seen = contents;
            match files.load() {
                Ok(renewed) => {
                    served.current.store(Some(Arc::new(renewed)));
                    tracing::info!("now serving the new TLS certificate");
                }
                Err(problem) => tracing::warn!("keeping the old TLS certificate: {problem}"),
            }
        }
    });
    Ok(())
}
