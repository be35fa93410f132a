//! The files of `ui/`, which the binary holds.

use heddle_http::{Response, StatusCode, reply};

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../ui/", $name)))),*]
    };
}

const FILES: &[(&str, &[u8])] = embed![
    "index.html",
    "style.css",
    "icon.svg",
    "vendor/dagre.LICENSE",
    "app.js",
    "api.js",
    "dom.js",
    "format.js",
    "jobs.js",
    "job.js",
    "graph.js",
    "timeline.js",
    "panels.js",
    "logs.js",
    "cluster.js",
    "vendor/dagre.js",
];

pub(super) fn find(path: &str) -> Option<Response> {
    let name = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let &(_, bytes) = FILES.iter().find(|(known, _)| *known == name)?;
    let content_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    Some(reply(StatusCode::OK, content_type, bytes))
}
