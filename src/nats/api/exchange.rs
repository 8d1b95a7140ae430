//! What all requests and answers have in common.

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::nats::error::{Error, ErrorCode};

/// A request to JetStream's API. Fields that go into its subject are marked `#[serde(skip)]`.
pub trait Request: Serialize {
    type Answer: DeserializeOwned;

    /// The part of the subject that follows `$JS.API.`.
    fn subject(&self) -> String;

    fn has_body(&self) -> bool {
        true
    }

    fn body(&self) -> Bytes {
        match self.has_body() {
            true => to_json(self),
            false => Bytes::new(),
        }
    }
}

pub fn to_json(body: &(impl Serialize + ?Sized)) -> Bytes {
    let json = serde_json::to_vec(body).expect("the maps in a request have strings as keys");
    json.into()
}

/// A stream's answer to a message that it has stored.
#[derive(Debug, Deserialize)]
pub struct PublishAck {
    pub stream: String,
    #[serde(rename = "seq")]
    pub sequence: u64,
    #[serde(default)]
    pub duplicate: bool,
}

/// Reads an answer, which is a refusal if it has an `error`.
pub fn read_answer<T: DeserializeOwned>(answer: &[u8]) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Envelope {
        error: Option<Refusal>,
    }
    #[derive(Deserialize)]
    struct Refusal {
        #[serde(default)]
        err_code: ErrorCode,
        #[serde(default)]
        description: String,
    }

    // serde's own message would quote the answer.
    let strange = |_| Error::other("the answer was not one of JetStream's");
    match serde_json::from_slice(answer).map_err(strange)? {
        Envelope { error: None } => serde_json::from_slice(answer).map_err(strange),
        Envelope { error: Some(error) } if error.err_code.is_passing() => Err(Error::Busy(
            format!("{} (error {})", error.description, error.err_code),
        )),
        Envelope { error: Some(error) } => Err(Error::Api {
            code: error.err_code,
            description: error.description,
        }),
    }
}
