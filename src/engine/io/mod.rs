//! What goes into the engine and what comes out. These are plain values, with no behaviour.

mod copies;
mod events;
mod obstacle;
mod repairs;
mod source;
mod token;
mod workers;

pub use self::{
    copies::*, events::*, obstacle::*, repairs::*, source::*, token::Token, workers::*,
};
