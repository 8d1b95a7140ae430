//! The HTTP/2 windows of all gRPC connections, at both of their ends.

/// What may arrive on one stream before it is read.
pub const STREAM: u32 = 1 << 20;

/// h2 counts each small frame that has not been read as 256 bytes, and closes the connection with
/// `too_many_data_frames` once they make half of this window. After a pause of the process, a whole
/// stream's window of them may arrive at once. So this has room for that, in the smallest frames that
/// gRPC has. Nothing is allocated for a window.
pub const CONNECTION: u32 = 128 << 20;

const SMALLEST_FRAME: u32 = 5;
const _: () = assert!(STREAM / SMALLEST_FRAME * 256 <= CONNECTION / 2);
