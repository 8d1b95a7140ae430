//! `AdminService`.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::timeout;
use tonic::{Request, Response, Status};

use super::{
    dead_letters,
    routing::{Miss, at_owner, check_known},
};
use crate::{
    cluster::Replica,
    engine::Forget,
    jetstream::DeadLetters,
    proto::api::{
        Counts, GetDeadLetterRequest, GetDeadLetterResponse, GetStatusRequest, GetStatusResponse,
        ListDeadLettersRequest, ListDeadLettersResponse, ResetRequest, ResetResponse,
        SubscriptionStatus, admin_service_server::AdminService,
    },
};

const STATUS_PATIENCE: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Admin {
    replica: Arc<Replica>,
}

impl Admin {
    pub fn new(replica: Arc<Replica>) -> Self {
        Self { replica }
    }

    /// `None` if the subscription is gone.
    async fn status(&self, name: String) -> Option<SubscriptionStatus> {
        let replica = &self.replica;
        let asked = at_owner(replica, &name, STATUS_PATIENCE, async |handle| {
            let owner = replica.address.clone();
            Ok(SubscriptionStatus {
                owner,
                ..handle.status().await?
            })
        });
        let status = match asked.await {
            Ok(status) => status,
            Err(Miss::Failed(_)) => return None,
            Err(Miss::Unavailable(blocker)) => {
                let mut status = SubscriptionStatus {
                    stream: replica.stream(&name).unwrap_or_default(),
                    state: "starting".into(),
                    counts: Some(Counts::default()),
                    ..SubscriptionStatus::default()
                };
                blocker.inspect(|blocker| blocker.show(&mut status));
                status
            }
        };
        Some(SubscriptionStatus { name, ..status })
    }

    async fn dead_letters(&self, name: &str) -> Result<DeadLetters, Status> {
        check_known(&self.replica, name).await?;
        Ok(DeadLetters::new(self.replica.link.clone(), name))
    }

    async fn reset_ledger(&self, name: &str, dry_run: bool) -> Result<ResetResponse, Status> {
        let all = Forget {
            ids: true,
            versions: true,
            key: None,
        };
        let count = || {
            at_owner(&self.replica, name, PATIENCE, async |handle| {
                Ok(handle.count(all.clone()).await?)
            })
        };
        // A ledger that cannot be read is the usual reason for this reset.
        let counted = count().await.unwrap_or_default();
        if !dry_run {
            self.replica.replace_ledger(name).await?;
            // So that the caller's next command meets the new one.
            let _ = count().await;
        }
        Ok(counted)
    }
}

#[tonic::async_trait]
impl AdminService for Admin {
    async fn get_status(
        &self,
        request: Request<GetStatusRequest>,
    ) -> Result<Response<GetStatusResponse>, Status> {
        let names = match request.into_inner().subscription {
            all if all.is_empty() => self.replica.names(),
            name => {
                check_known(&self.replica, &name).await?;
                [name].into()
            }
        };
        let statuses = join_all(names.into_iter().map(|name| self.status(name))).await;
        let subscriptions = statuses.into_iter().flatten().collect();
        Ok(Response::new(GetStatusResponse { subscriptions }))
    }

    async fn reset(
        &self,
        request: Request<ResetRequest>,
    ) -> Result<Response<ResetResponse>, Status> {
        let ResetRequest {
            subscription: name,
            dedupe,
            versions,
            key,
            ledger,
            dry_run,
        } = request.into_inner();
        check_known(&self.replica, &name).await?;
        if !(dedupe || versions || ledger) {
            return Err(Status::invalid_argument(
                "set `dedupe`, `versions` or `ledger`",
            ));
        }
        if key.is_some() && (ledger || !versions) {
            return Err(Status::invalid_argument(
                "`key` goes with `versions`, and not with `ledger`",
            ));
        }
        let forget = Forget {
            ids: dedupe,
            versions,
            key,
        };
        let counted = if ledger {
            self.reset_ledger(&name, dry_run).await?
        } else {
            let reset = at_owner(&self.replica, &name, PATIENCE, async |handle| {
                Ok(match dry_run {
                    true => handle.count(forget.clone()).await?,
                    false => handle.forget(forget.clone()).await?,
                })
            });
            let late =
                |_| Status::unavailable("the reset has not been committed yet, and may still be");
            let counted = timeout(2 * PATIENCE, reset).await.map_err(late)??;
            ResetResponse { open: 0, ..counted }
        };
        if !dry_run {
            tracing::info!(
                subscription = name,
                dedupe,
                versions,
                ledger,
                ids = counted.ids,
                keys = counted.keys,
                "reset"
            );
        }
        Ok(Response::new(counted))
    }

    async fn list_dead_letters(
        &self,
        request: Request<ListDeadLettersRequest>,
    ) -> Result<Response<ListDeadLettersResponse>, Status> {
        let store = self.dead_letters(&request.get_ref().subscription).await?;
        dead_letters::list(&store, request.get_ref())
            .await
            .map(Response::new)
    }

    async fn get_dead_letter(
        &self,
        request: Request<GetDeadLetterRequest>,
    ) -> Result<Response<GetDeadLetterResponse>, Status> {
        let store = self.dead_letters(&request.get_ref().subscription).await?;
        dead_letters::get(&store, request.get_ref().by.as_ref())
            .await
            .map(Response::new)
    }
}
