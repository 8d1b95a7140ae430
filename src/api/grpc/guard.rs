//! Every call passes the guard first, which finds out who calls. A call that `need` does not list
//! is denied.
//!
//! The service checks permissions itself. The guard asks first, so that the body of a call that
//! will be denied is never read.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::{Either, Ready, ready};
use tonic::{Request, Status, codegen::http};

use crate::{
    api::keyring::Keyring,
    config::Permission,
    service::{Admin, Caller, Error},
};

/// The header that marks a call from another replica.
pub const FORWARDED: &str = "ackgate-forwarded";

enum Need {
    Nothing,
    AnyToken,
    Publish,
    Permission(Permission),
}

fn need(path: &str) -> Option<Need> {
    Some(match path.strip_prefix('/')?.split_once('/')? {
        ("grpc.health.v1.Health", _) => Need::Nothing,
        ("grpc.reflection.v1.ServerReflection", _) => Need::AnyToken,
        ("grpc.reflection.v1alpha.ServerReflection", _) => Need::AnyToken,
        ("ackgate.v1.PublisherService", "Publish") => Need::Publish,
        ("ackgate.v1.WorkerService", "Work") => Need::Permission(Permission::Work),
        ("ackgate.replica.v1.RelayService", "Relay") => Need::Permission(Permission::Work),
        ("ackgate.v1.AdminService", method) => Need::Permission(Admin::permission(method)?),
        _ => return None,
    })
}

/// Returns no caller for a call that is open to anyone.
fn admit(
    keyring: &Keyring,
    path: &str,
    headers: &http::HeaderMap,
) -> Result<Option<Caller>, Status> {
    // Over TLS a browser speaks HTTP/2, and any page could have it post a call.
    if headers.contains_key("origin") {
        return Err(Status::permission_denied(
            "this port takes no calls from a browser",
        ));
    }
    let need = need(path);
    if matches!(need, Some(Need::Nothing)) {
        return Ok(None);
    }
    let mut caller = keyring.authenticate(headers).map_err(Error::from)?;
    caller.forwarded = headers.contains_key(FORWARDED);
    match need.ok_or(Error::NoSuchCall)? {
        Need::Nothing | Need::AnyToken => {}
        Need::Publish => caller.check_publisher()?,
        Need::Permission(needed) => caller.check_permission(needed)?,
    }
    Ok(Some(caller))
}

/// Splits a request into the caller that the guard has let in, and the message.
pub fn admitted<T>(request: Request<T>) -> Result<(Caller, T), Status> {
    let (_, mut extensions, message) = request.into_parts();
    match extensions.remove::<Caller>() {
        Some(caller) => Ok((caller, message)),
        None => Err(Status::permission_denied(
            "the call has not been authorised",
        )),
    }
}

#[derive(Clone)]
pub struct Guard<S> {
    pub inner: S,
    pub keyring: Arc<Keyring>,
}

impl<S, In, Out: Default> tower::Service<http::Request<In>> for Guard<S>
where
    S: tower::Service<http::Request<In>, Response = http::Response<Out>>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Either<S::Future, Ready<Result<S::Response, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: http::Request<In>) -> Self::Future {
        match admit(&self.keyring, request.uri().path(), request.headers()) {
            Ok(caller) => {
                caller.and_then(|caller| request.extensions_mut().insert(caller));
                Either::Left(self.inner.call(request))
            }
            Err(status) => Either::Right(ready(Ok(status.into_http()))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::POOL;

    #[test]
    fn every_call_of_the_api_needs_a_permission() {
        for service in POOL.services() {
            for method in service.methods() {
                let path = format!("/{}/{}", service.full_name(), method.name());
                let is_guarded = matches!(need(&path), Some(Need::Publish | Need::Permission(_)));
                assert!(is_guarded, "{path}");
            }
        }
        assert!(need("/ackgate.v1.AdminService/Other").is_none());
    }
}
