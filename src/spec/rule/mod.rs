//! The interface that every update rule implements, built in or not.

pub mod constant;
pub mod formula;
pub mod interface;
pub mod json;
pub mod signature;
