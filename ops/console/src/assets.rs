//! The pages' files, which are part of the program.

use axum::Router;
use axum::http::HeaderName;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::routing::get;

/// Nothing from elsewhere, nothing inline, no frame around it, and no way to parse a string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

macro_rules! files {
    ($kind:literal: $($name:literal),*) => {
        [$((concat!("/console/", $name), $kind, include_str!(concat!("../assets/", $name)))),*]
    };
}

/// The pages. They hold no data, so anyone may fetch them.
pub fn pages() -> Router {
    let index = [("/", "text/html; charset=utf-8", include_str!("../assets/index.html"))];
    let scripts = files!("text/javascript; charset=utf-8":
        "actors.js", "api.js", "app.js", "chart.js", "dom.js", "format.js", "messages.js", "nodes.js",
        "regions.js", "topic.js", "topics.js");
    let looks =
        files!("text/css; charset=utf-8": "style.css").into_iter().chain(files!("image/svg+xml": "icon.svg"));
    index.into_iter().chain(scripts).chain(looks).fold(Router::new(), |routes, (path, kind, text)| {
        routes.route(path, get(move || std::future::ready(([(CONTENT_TYPE, kind)], HEADERS, text))))
    })
}

/// For every answer of the console.
pub(crate) const HEADERS: [(HeaderName, &str); 3] =
    [(CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];
