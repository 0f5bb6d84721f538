//! The crate's one error type.

use std::path::{Path, PathBuf};

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Bad input is refused before anything changes.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A number is outside its range.
    #[error("`{name}` is {value:?}, but must be {range}")]
    OutOfRange {
        /// The option.
        name: &'static str,
        /// What was given.
        value: f64,
        /// What is allowed.
        range: &'static str,
    },
    /// Options, arguments or calls that do not go together.
    #[error("{0}")]
    Invalid(String),
    /// A tensor, or one of its views, cannot be used.
    #[error("tensor `{name}`: {problem}")]
    Tensor {
        /// The tensor.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// A range that the step writes overlaps another.
    #[error(
        "`{}` ({}) overlaps `{}` ({}); what a step writes must overlap nothing, \
         so register tied weights once",
        tensors[0], roles[0], tensors[1], roles[1]
    )]
    Overlap {
        /// The two tensors.
        tensors: [String; 2],
        /// Which of each tensor's views.
        roles: [&'static str; 2],
    },
    /// The work needs more than a device limit allows.
    #[error("this needs `{limit}` of at least {needed}, but the limit is {available}")]
    Limit {
        /// The limit's name.
        limit: &'static str,
        /// The least that would do.
        needed: u64,
        /// What the device has.
        available: u64,
    },
    /// A rule's WGSL does not compile.
    #[error(
        "the WGSL of rule `{rule}` does not compile{}: {message}",
        line.map(|line| format!(" at its line {line}")).unwrap_or_default()
    )]
    Shader {
        /// The rule's name.
        rule: &'static str,
        /// The line of the rule's own source, from 1, if the fault is there.
        line: Option<u32>,
        /// The compiler's words.
        message: String,
    },
    /// No adapter fits the request.
    #[error("no GPU adapter: {0}")]
    NoAdapter(String),
    /// The device has no memory left.
    #[error("the device ran out of memory while {0}")]
    OutOfMemory(&'static str),
    /// The device was lost or destroyed.
    #[error("the device was lost")]
    DeviceLost,
    /// The device refused or lost an operation: on a destroyed buffer, say, or one of another device.
    #[error("the device failed while {doing}: {message}")]
    Device {
        /// The operation.
        doing: &'static str,
        /// The cause.
        message: String,
    },
    /// A checkpoint or a trace cannot be read or written.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
}

impl Error {
    pub(crate) fn tensor(name: &str, problem: impl Into<String>) -> Self {
        Self::Tensor { name: name.to_owned(), problem: problem.into() }
    }

    pub(crate) fn rule_changed(group: usize) -> Self {
        Self::Invalid(format!(
            "group {group} now needs other state or another kernel than it was built with; its \
             rule, `amsgrad`, `centered`, and whether `momentum` is 0 cannot change between steps"
        ))
    }

    pub(crate) fn file(path: &Path, problem: impl ToString) -> Self {
        Self::File { path: path.to_owned(), problem: problem.to_string() }
    }
}

/// Fails unless a device limit is at least `needed`.
pub fn require_limit(limit: &'static str, needed: u64, available: u64) -> Result<()> {
    if needed > available {
        return Err(Error::Limit { limit, needed, available });
    }
    Ok(())
}
