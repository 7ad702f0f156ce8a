//! The dashboard's files, built into the binary.

use axum::{
    http::{StatusCode, Uri, header::CONTENT_TYPE},
    response::IntoResponse,
};
use include_dir::{Dir, include_dir};

use super::shared::ApiError;

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/web");

pub(super) async fn serve(uri: Uri) -> Result<impl IntoResponse, ApiError> {
    let path = Some(uri.path().trim_start_matches('/'))
        .filter(|path| !path.is_empty())
        .unwrap_or("index.html");
    let file = FILES
        .get_file(path)
        .ok_or_else(|| ApiError(StatusCode::NOT_FOUND, "no such page".to_owned()))?;
    let content_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    Ok(([(CONTENT_TYPE, content_type)], file.contents()))
}
