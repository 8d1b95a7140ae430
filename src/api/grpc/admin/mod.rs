//! `AdminService`: which function answers each call, and which permission the call needs.

mod apply;
mod audit;
mod changes;
mod dead_letters;
mod explain;
mod messages;
mod paging;
mod repairs;
mod reports;
mod status;

use std::sync::Arc;

use tonic::{Request, Response, Status};

pub use self::paging::Cursor;
use super::{auth::Caller, call::Gateway};
use crate::{
    config::Permission,
    nats::Error,
    proto::api::{admin_service_server::AdminService, *},
};

pub(super) struct Admin(pub Arc<Gateway>);

macro_rules! calls {
    ($($name:literal $need:ident $method:ident($request:ty) -> $response:ty = $answer:path;)*) => {
        pub(super) fn permission(method: &str) -> Option<Permission> {
            match method {
                $($name => Some(Permission::$need),)*
                _ => None,
            }
        }

        #[tonic::async_trait]
        impl AdminService for Admin {
            $(async fn $method(&self, request: Request<$request>) -> Result<Response<$response>, Status> {
                let answer = $answer(self.0.clone(), Caller::of(&request)?, request.into_inner());
                run(Permission::$need, answer).await.map(Response::new)
            })*
        }
    };
}

calls! {
    "GetStatus" Read get_status(GetStatusRequest) -> GetStatusResponse = status::get;
    "GetSettings" Read get_settings(GetSettingsRequest) -> GetSettingsResponse = status::settings;
    "Apply" Admin apply(ApplyRequest) -> ApplyResponse = apply::apply;
    "Delete" Admin delete(DeleteRequest) -> DeleteResponse = changes::delete;
    "Pause" Operate pause(PauseRequest) -> PauseResponse = changes::pause;
    "Resume" Operate resume(ResumeRequest) -> ResumeResponse = changes::resume;
    "Reset" Admin reset(ResetRequest) -> ResetResponse = changes::reset;
    "ListWorkers" Read list_workers(ListWorkersRequest) -> ListWorkersResponse = messages::workers;
    "ListMessages" Read list_messages(ListMessagesRequest) -> ListMessagesResponse = messages::list;
    "Explain" Read explain(ExplainRequest) -> ExplainResponse = explain::explain;
    "Peek" Read peek(PeekRequest) -> PeekResponse = explain::peek;
    "Retry" Operate retry(RetryRequest) -> RetryResponse = messages::retry;
    "Skip" Operate skip(SkipRequest) -> SkipResponse = messages::skip;
    "ListDeadLetters" Read list_dead_letters(ListDeadLettersRequest)
        -> ListDeadLettersResponse = dead_letters::list;
    "GroupDeadLetters" Read group_dead_letters(GroupDeadLettersRequest)
        -> GroupDeadLettersResponse = dead_letters::group;
    "GetDeadLetter" Read get_dead_letter(GetDeadLetterRequest)
        -> GetDeadLetterResponse = dead_letters::get;
    "ExportDeadLetters" Read export_dead_letters(ExportDeadLettersRequest)
        -> ExportDeadLettersResponse = dead_letters::export;
    "DiscardDeadLetters" Operate discard_dead_letters(DiscardDeadLettersRequest)
        -> DiscardDeadLettersResponse = dead_letters::discard;
    "Redrive" Operate redrive(RedriveRequest) -> RedriveResponse = repairs::redrive;
    "Replay" Operate replay(ReplayRequest) -> ReplayResponse = repairs::replay;
    "ListRepairs" Read list_repairs(ListRepairsRequest) -> ListRepairsResponse = reports::list;
    "GetRepair" Read get_repair(GetRepairRequest) -> GetRepairResponse = reports::get;
    "GetRepairReport" Read get_repair_report(GetRepairReportRequest)
        -> GetRepairReportResponse = reports::report;
    "CancelRepair" Operate cancel_repair(CancelRepairRequest) -> CancelRepairResponse = repairs::cancel;
    "ListAudit" Read list_audit(ListAuditRequest) -> ListAuditResponse = audit::list;
}

/// A change goes on to its end, and into the audit log, even if its caller hangs up.
async fn run<T: Send + 'static>(
    need: Permission,
    answer: impl Future<Output = Result<T, Status>> + Send + 'static,
) -> Result<T, Status> {
    match need {
        Permission::Read => answer.await,
        _ => tokio::spawn(answer)
            .await
            .map_err(|_| Status::unavailable("the call broke off"))?,
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Other(why) => Self::failed_precondition(why),
            error => Self::unavailable(error.to_string()),
        }
    }
}
