//! Holds an adapter, or a rule of your own, against the f64 reference.
//!
//! Each GPU step is compared with one reference step from the GPU's own state,
//! so the tolerance is that of a single step however long the run is.
//!
//! ```
//! use wgpu_optim::{Adam, Blocking, Gpu, verify};
//!
//! let gpu = Gpu::open().block_on()?;
//! let case = &verify::cases(Adam::default())[0];
//! assert!(case.run(&gpu).block_on()?.passed());
//! # Ok::<(), wgpu_optim::Error>(())
//! ```

pub(crate) mod audit;
mod case;
mod compare;
pub(crate) mod data;
mod expected;
pub(crate) mod findings;
mod guarded;
pub(crate) mod identity;
mod parts;
pub(crate) mod remap;
mod suite;
mod verdict;

pub use audit::{audit_seeded_step, audit_step};
pub use case::Case;
pub use data::{fill_random, random_gradient};
pub use findings::Findings;
pub use guarded::Layout;
pub use identity::Identity;
pub use remap::audit_remap;
pub use suite::{built_in_cases, cases};
pub use verdict::{Outcome, Verdict};
