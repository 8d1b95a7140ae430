//! Sets up the export of spans from the `OTEL_` variables, as OpenTelemetry's specification has them.
//!
//! The SDK reads most of them. This file reads those that it leaves to its caller.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use hyper_rustls::HttpsConnectorBuilder;
use opentelemetry::Key;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{
    ExporterBuildError, Protocol, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::{
    Resource,
    error::{OTelSdkError, OTelSdkResult},
    resource::{EnvResourceDetector, ResourceDetector},
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use tokio::runtime;

use crate::net::tls::{self, TlsError};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LOG_EVERY: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
enum SetupError {
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Exporter(#[from] ExporterBuildError),
}

/// An empty variable is the same as none.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// An exporter's setting. The one for traces wins over the one for all signals.
fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// `None` if no spans are wanted, or the variables are wrong, which is logged and stops nothing else.
/// `flag` is an endpoint that wins over those of the variables.
pub(super) fn provider(flag: Option<&str>) -> Option<SdkTracerProvider> {
    let endpoint = flag.map(str::to_owned).or_else(|| setting("ENDPOINT"));
    if is_true(variable("OTEL_SDK_DISABLED")) || !wants_otlp().unwrap_or(endpoint.is_some()) {
        return None;
    }
    let endpoint = endpoint.unwrap_or_default();
    let exporter = exporter(flag, &endpoint).inspect_err(|error| {
        let error = without(&endpoint, error);
        tracing::warn!(error, "no spans are exported; check the OTEL_ variables");
    });
    let logged = Logged {
        exporter: Arc::new(exporter.ok()?),
        runtime: runtime::Handle::current(),
        endpoint,
        losses: Mutex::default(),
    };
    let provider = SdkTracerProvider::builder().with_batch_exporter(logged);
    Some(provider.with_resource(resource()).build())
}

/// What `OTEL_TRACES_EXPORTER` says, if anything that is known here.
fn wants_otlp() -> Option<bool> {
    let mut wanted = None;
    let names = variable("OTEL_TRACES_EXPORTER")?.to_ascii_lowercase();
    for exporter in names.split(',').map(str::trim) {
        match exporter {
            "otlp" => wanted = Some(true),
            "none" => wanted = wanted.or(Some(false)),
            _ => tracing::warn!(exporter, "OTEL_TRACES_EXPORTER takes only otlp and none"),
        }
    }
    wanted
}

fn protocol() -> Protocol {
    let protocol = setting("PROTOCOL").map(|name| name.to_ascii_lowercase());
    let (nearest, used) = match protocol.as_deref() {
        None | Some("grpc") => return Protocol::Grpc,
        Some("http/protobuf") => return Protocol::HttpBinary,
        Some("http/json") => (Protocol::HttpBinary, "http/protobuf"),
        Some(_) => (Protocol::Grpc, "grpc"),
    };
    tracing::warn!(
        protocol,
        used,
        "OTEL_EXPORTER_OTLP_PROTOCOL takes only grpc and http/protobuf"
    );
    nearest
}

/// `endpoint` is the one in force, or empty for the SDK's default.
fn exporter(
    flag: Option<&str>,
    endpoint: &str,
) -> Result<opentelemetry_otlp::SpanExporter, SetupError> {
    let [authority, certificate, key] = ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"]
        .map(|name| setting(name).map(PathBuf::from));
    let (authority, identity) = (
        authority.as_deref(),
        certificate.as_deref().zip(key.as_deref()),
    );
    let (builder, protocol) = (opentelemetry_otlp::SpanExporter::builder(), protocol());
    if protocol == Protocol::Grpc {
        let mut builder = builder.with_tonic().with_protocol(protocol);
        let is_secure = match endpoint.split_once("://") {
            Some((scheme, _)) => scheme.eq_ignore_ascii_case("https"),
            None => !endpoint.is_empty() && !is_true(setting("INSECURE")),
        };
        if is_secure {
            builder = builder.with_tls_config(tls::client(authority, identity)?);
        }
        if let Some(url) = flag {
            builder = builder.with_endpoint(url);
        }
        return Ok(builder.build()?);
    }
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(tls::http_client(authority, identity)?)
        .https_or_http()
        .enable_http1()
        .build();
    let timeout = setting("TIMEOUT").and_then(|millis| millis.parse().ok());
    let timeout = timeout.map_or(DEFAULT_TIMEOUT, Duration::from_millis);
    let builder = builder.with_http().with_protocol(protocol);
    let mut builder = builder.with_http_client(HyperClient::new(connector, timeout, None));
    if let Some(url) = flag {
        builder = builder.with_endpoint(format!("{}/v1/traces", url.trim_end_matches('/')));
    }
    Ok(builder.build()?)
}

fn resource() -> Resource {
    let attributes = EnvResourceDetector::new().detect();
    let attribute = attributes.get(&Key::new("service.name"));
    let name = variable("OTEL_SERVICE_NAME").or(attribute.map(|name| name.to_string()));
    let resource = Resource::builder().with_service_name(name.unwrap_or("ackgate".into()));
    resource.build()
}

/// An endpoint may hold a password.
fn without(endpoint: &str, error: &impl ToString) -> String {
    match endpoint {
        "" => error.to_string(),
        _ => error.to_string().replace(endpoint, "ENDPOINT"),
    }
}

/// Logs the exports that fail, which the SDK keeps to itself.
#[derive(Debug)]
struct Logged {
    exporter: Arc<opentelemetry_otlp::SpanExporter>,
    /// The SDK exports from a thread that has none.
    runtime: runtime::Handle,
    endpoint: String,
    losses: Mutex<Losses>,
}

#[derive(Debug, Default)]
struct Losses {
    logged_at: Option<Instant>,
    /// Since then.
    spans: usize,
}

impl SpanExporter for Logged {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let (exporter, spans) = (self.exporter.clone(), batch.len());
        let export = async move { exporter.export(batch).await };
        let exported = self.runtime.spawn(export).await;
        let exported = exported.map_err(|_| OTelSdkError::AlreadyShutdown)?;
        exported.inspect_err(|error| {
            let mut losses = self.losses.lock().unwrap_or_else(PoisonError::into_inner);
            losses.spans += spans;
            if losses.logged_at.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
                losses.logged_at = Some(Instant::now());
                let spans = std::mem::take(&mut losses.spans);
                let error = without(&self.endpoint, error);
                tracing::warn!(spans, error, "could not export spans");
            }
        })
    }

    fn set_resource(&mut self, resource: &Resource) {
        // This comes before any export.
        if let Some(exporter) = Arc::get_mut(&mut self.exporter) {
            exporter.set_resource(resource);
        }
    }
}
