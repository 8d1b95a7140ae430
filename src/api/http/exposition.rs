//! The two text formats of `/metrics`, and which of them a scraper gets.

use std::fmt::Write;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The content type and the text for a request with this `Accept`. One that has none gets OpenMetrics.
pub(super) fn negotiate(accept: &str, open_metrics: String) -> (&'static str, String) {
    let named = quality(accept, "application/openmetrics-text").unwrap_or(0.0);
    let plain = ["text/plain", "text/*", "*/*"].map(|kind| quality(accept, kind));
    let plain = plain.into_iter().flatten().next().unwrap_or(0.0);
    if named >= plain {
        (OPEN_METRICS, open_metrics)
    } else {
        (PROMETHEUS, to_prometheus(&open_metrics))
    }
}

/// The highest `q` that `accept` gives this media type, if it names it.
fn quality(accept: &str, kind: &str) -> Option<f32> {
    let of_range = |range: &str| {
        let mut parts = range.split(';').map(str::trim);
        parts.next().filter(|it| it.eq_ignore_ascii_case(kind))?;
        let given = parts.find_map(|part| part.strip_prefix("q=")?.parse().ok());
        Some(given.unwrap_or(1.0))
    };
    accept.split(',').filter_map(of_range).reduce(f32::max)
}

/// The samples are the same in both. Prometheus's format names a family as its samples are named, and
/// has no type `info`, no units and no end mark.
fn to_prometheus(open_metrics: &str) -> String {
    let (mut text, mut help) = (String::with_capacity(open_metrics.len()), "");
    for line in open_metrics.lines() {
        let described = |prefix| line.strip_prefix(prefix)?.split_once(' ');
        if let Some((_, words)) = described("# HELP ") {
            help = words;
        } else if let Some((name, kind)) = described("# TYPE ") {
            let (suffix, kind) = match kind {
                "counter" => ("_total", kind),
                "info" => ("_info", "gauge"),
                _ => ("", kind),
            };
            // A string takes all that is written to it.
            let _ = writeln!(text, "# HELP {name}{suffix} {help}");
            let _ = writeln!(text, "# TYPE {name}{suffix} {kind}");
        } else if !line.starts_with('#') {
            text.extend([line, "\n"]);
        }
    }
    text
}
