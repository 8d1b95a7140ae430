//! Lists a subscription's tenants.

use crate::{
    proto::api::{ListTenantsRequest, ListTenantsResponse},
    service::{caller::Caller, error::Error, router::Router},
};

pub async fn list(
    router: Router,
    caller: Caller,
    request: ListTenantsRequest,
) -> Result<ListTenantsResponse, Error> {
    router.call(caller, &request.subscription).await?;
    Ok(ListTenantsResponse::default())
}
