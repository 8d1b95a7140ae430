//! What goes into the engine and what comes out. These are plain values, with no behaviour.

mod events;
mod obstacle;
mod repairs;
mod source;
mod token;
mod workers;

pub use self::{events::*, obstacle::*, repairs::*, source::*, token::Token, workers::*};
