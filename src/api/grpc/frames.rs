//! Writes the frames of workers' streams, each charged to the budget for unsent bytes until it has
//! left, and disconnects the workers that use up that budget by not reading.
//!
//! tonic's own encoder would not say when a frame has left, and keeps a buffer as large as the largest
//! frame for as long as the stream lasts. So a handler gives tonic an empty stream, and
//! [`attach_body`] puts the real one in its place.

use std::{
    convert::Infallible,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::{BufMut, Bytes};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream, Empty},
};
use http_body::Frame;
use http_body_util::StreamBody;
use tonic::{Response, Status, body::Body, codegen::http};

use crate::net::{
    Line,
    unsent::{self, Charge},
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A stream has stalled if it has frames and none has left for so many looks.
const STALLED_LOOKS: u32 = 3;

/// What tonic takes for the frames of a response.
pub type Placeholder<T> = Empty<Result<T, Status>>;

/// The real body, on its way past tonic.
#[derive(Clone)]
struct RealBody(Arc<Mutex<Body>>);

/// All streams to workers, and to the replicas that pass them on.
#[derive(Clone, Default)]
pub struct Outflows(Arc<Mutex<Vec<Watched>>>);

struct Watched {
    /// Lasts as long as the stream, or any of its frames.
    outflow: Weak<Outflow>,
    /// As at the last look.
    written: u64,
    stalled_looks: u32,
}

/// Counts one stream's frames.
struct Outflow {
    line: Line,
    encoded: AtomicU64,
    written: AtomicU64,
}

/// HTTP/2 drops this once it has written the last of it.
struct Encoded {
    bytes: Vec<u8>,
    outflow: Arc<Outflow>,
    _charge: Charge,
}

impl AsRef<[u8]> for Encoded {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Encoded {
    fn drop(&mut self) {
        self.outflow.written.fetch_add(1, Ordering::Relaxed);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Outflows {
    /// A response that has these frames, for a call that came on `line`. An error is the last item.
    pub fn respond<T: prost::Message + 'static>(
        &self,
        line: Line,
        frames: BoxStream<'static, Result<T, Status>>,
    ) -> Response<Placeholder<T>> {
        let outflow = Arc::new(Outflow {
            line,
            encoded: AtomicU64::new(0),
            written: AtomicU64::new(0),
        });
        lock(&self.0).push(Watched {
            outflow: Arc::downgrade(&outflow),
            written: 0,
            stalled_looks: 0,
        });
        let body = stream::unfold(Some((frames, outflow)), async |open| {
            let (mut frames, outflow) = open?;
            Some(match frames.next().await {
                Some(Ok(frame)) => (encode(&frame, &outflow), Some((frames, outflow))),
                Some(Err(status)) => (trailers(&status), None),
                None => (trailers(&Status::ok("")), None),
            })
        });
        let body = Body::new(StreamBody::new(body.map(Ok::<_, Infallible>)));
        let mut response = Response::new(stream::empty());
        let extensions = response.extensions_mut();
        extensions.insert(RealBody(Arc::new(Mutex::new(body))));
        response
    }

    /// Never returns. It closes whole connections, since nothing else takes back the frames that
    /// HTTP/2 already has.
    pub async fn cut_the_stalled(&self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let is_tight = unsent::is_tight();
            lock(&self.0).retain_mut(|watched| watched.look(is_tight));
        }
    }
}

impl Watched {
    /// Returns whether to go on watching.
    fn look(&mut self, is_tight: bool) -> bool {
        let Some(outflow) = self.outflow.upgrade() else {
            return false;
        };
        let written = outflow.written.load(Ordering::Relaxed);
        let has_frames = outflow.encoded.load(Ordering::Relaxed) > written;
        self.stalled_looks = match has_frames && written == self.written {
            true => self.stalled_looks.saturating_add(1),
            false => 0,
        };
        self.written = written;
        if is_tight && self.stalled_looks >= STALLED_LOOKS {
            tracing::warn!(
                peer = %outflow.line.peer(),
                "disconnected a worker that does not read, since unsent deliveries fill their budget"
            );
            outflow.line.cut();
            return false;
        }
        true
    }
}

/// As gRPC has it: a byte that says "not compressed", the length, and the message.
fn encode(frame: &impl prost::Message, outflow: &Arc<Outflow>) -> Frame<Bytes> {
    let length = frame.encoded_len();
    let mut bytes = Vec::with_capacity(5 + length);
    bytes.put_u8(0);
    bytes.put_u32(u32::try_from(length).expect("a frame is within its worker's limit"));
    frame.encode_raw(&mut bytes);
    outflow.encoded.fetch_add(1, Ordering::Relaxed);
    Frame::data(Bytes::from_owner(Encoded {
        _charge: Charge::new(bytes.len()),
        outflow: outflow.clone(),
        bytes,
    }))
}

fn trailers(status: &Status) -> Frame<Bytes> {
    let mut trailers = http::HeaderMap::new();
    // The code is written first, and cannot fail.
    let _ = status.add_header(&mut trailers);
    Frame::trailers(trailers)
}

pub fn attach_body(mut response: http::Response<Body>) -> http::Response<Body> {
    if let Some(RealBody(body)) = response.extensions_mut().remove() {
        *response.body_mut() = std::mem::take(&mut *lock(&body));
    }
    response
}
