//! How the state is stored, and where.

pub mod codec;
pub mod placement;
pub mod q8;
