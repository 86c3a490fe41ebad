//! The JSON behind the pages, under `/api`.

mod approvals;
mod cases;
mod connections;
mod erasures;
mod events;
mod extract;
mod runs;
mod session;
mod tokens;
mod traffic;
mod triggers;

use axum::{
    Json, Router,
    middleware::from_fn_with_state,
    routing::{any, get, post},
};
use rouse_app::App;

use self::extract::{Body, Params, object};
use crate::{error::ApiError, guard};

type Reply<T> = Result<Json<T>, ApiError>;

pub(crate) fn router(app: App) -> Router {
    let unknown = async || ApiError::missing("The console has no such route.");
    Router::new()
        .merge(approvals::routes())
        .merge(cases::routes())
        .merge(connections::routes())
        .merge(erasures::routes())
        .merge(events::routes())
        .merge(runs::routes())
        .merge(tokens::routes())
        .merge(traffic::routes())
        .merge(triggers::routes())
        .route("/api/session", get(session::show).delete(session::sign_out))
        .route("/api/{*unknown}", any(unknown))
        .route_layer(from_fn_with_state(app.clone(), guard::signed_in))
        // The one route that is open to a browser with no session.
        .route("/api/session", post(session::sign_in))
        .with_state(app)
}
