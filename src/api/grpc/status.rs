//! The service's errors as gRPC statuses, and back. A round trip keeps the code and the message.

use tonic::{Code, Status};

use crate::service::{Error, Kind};

fn code(kind: Kind) -> Code {
    match kind {
        Kind::Invalid => Code::InvalidArgument,
        Kind::TooLarge => Code::OutOfRange,
        Kind::Unauthenticated => Code::Unauthenticated,
        Kind::Denied => Code::PermissionDenied,
        Kind::NotFound => Code::NotFound,
        Kind::Refused => Code::FailedPrecondition,
        Kind::Exhausted => Code::ResourceExhausted,
        Kind::Aborted => Code::Aborted,
        Kind::Unavailable => Code::Unavailable,
        Kind::DataLoss => Code::DataLoss,
        Kind::Unimplemented => Code::Unimplemented,
        Kind::Other(code) => code.into(),
    }
}

fn kind(code: Code) -> Kind {
    match code {
        Code::InvalidArgument => Kind::Invalid,
        Code::OutOfRange => Kind::TooLarge,
        Code::Unauthenticated => Kind::Unauthenticated,
        Code::PermissionDenied => Kind::Denied,
        Code::NotFound => Kind::NotFound,
        Code::FailedPrecondition => Kind::Refused,
        Code::ResourceExhausted => Kind::Exhausted,
        Code::Aborted => Kind::Aborted,
        Code::Unavailable => Kind::Unavailable,
        Code::DataLoss => Kind::DataLoss,
        Code::Unimplemented => Kind::Unimplemented,
        code => Kind::Other(code.into()),
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Self::new(code(error.kind()), error.to_string())
    }
}

/// For a status that the transport or another replica has given.
pub fn foreign(status: Status) -> Error {
    Error::Foreign {
        kind: kind(status.code()),
        message: status.message().to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_status_survives_a_round_trip() {
        for code in (0..=16).map(Code::from) {
            let status = Status::from(foreign(Status::new(code, "why")));
            assert_eq!((status.code(), status.message()), (code, "why"));
        }
    }
}
