//! The console's files, which are built into the binary.

use axum::{
    http::{StatusCode, Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use include_dir::{Dir, include_dir};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/api/http/console");

pub(super) async fn file(uri: Uri) -> Response {
    let path = uri
        .path()
        .strip_prefix("/console/")
        .filter(|path| !path.is_empty())
        .unwrap_or("index.html");
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    match FILES.get_file(path) {
        Some(file) => ([(CONTENT_TYPE, kind)], file.contents()).into_response(),
        None => (StatusCode::NOT_FOUND, "there is no such page\n").into_response(),
    }
}
