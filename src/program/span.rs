//! Typed ranges of buffers, with the buffers named by ids.

use std::ops::Range;

use crate::spec::dtype::Dtype;

/// A buffer that a program binds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BufferId {
    /// One of the caller's, by its index.
    View(usize),
    State(StateBuffer),
    Status,
    /// The program's own.
    Table,
    Stamps,
}

/// One buffer of one allocation of state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StateBuffer {
    pub allocation: u64,
    pub kind: StateKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StateKind {
    /// Moments in f32.
    Floats,
    /// Moments in `q8`.
    Codes,
    Scales,
    /// Moments for each row or column.
    Lines,
    Counters,
}

/// A run of elements in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub buffer: BufferId,
    /// In bytes.
    pub start: u64,
    pub len: u64,
    pub dtype: Dtype,
}

impl Span {
    pub fn bytes(&self) -> Range<u64> {
        self.start..self.start + self.len * self.dtype.size()
    }

    pub fn slice(&self, elements: Range<u64>) -> Self {
        let start = self.start + elements.start * self.dtype.size();
        Self { start, len: elements.end - elements.start, ..*self }
    }
}

/// What a view is to its tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Weights,
    Grad,
    Copy,
    Average,
    /// A mask, or a list's indices.
    Selection,
    /// A list's count.
    Count,
}

/// One value for each [`Role`] that a tensor has.
pub type ByRole<T> = [Option<T>; Role::ALL.len()];

impl Role {
    pub const ALL: [Self; 6] =
        [Self::Weights, Self::Grad, Self::Copy, Self::Average, Self::Selection, Self::Count];

    pub fn name(self) -> &'static str {
        ["weights", "grad", "copy", "average", "selection", "count"][self as usize]
    }

    pub fn dtypes(self) -> &'static [Dtype] {
        match self {
            Self::Weights => &[Dtype::F32, Dtype::Bf16],
            Self::Grad => &[Dtype::F32, Dtype::F16, Dtype::Bf16],
            Self::Copy => &[Dtype::F16, Dtype::Bf16],
            Self::Average => &[Dtype::F32],
            Self::Selection | Self::Count => &[Dtype::U32],
        }
    }

    /// Whether it holds indices, and not a value for each element.
    pub fn is_index(self) -> bool {
        matches!(self, Self::Selection | Self::Count)
    }

    /// Each role that has a value.
    pub fn each<T>(values: &ByRole<T>) -> impl Iterator<Item = (Self, &T)> {
        Self::ALL.into_iter().zip(values).filter_map(|(role, value)| Some((role, value.as_ref()?)))
    }

    /// The values of some roles alone.
    pub fn only<T: Copy>(values: &ByRole<T>, roles: &[Self]) -> ByRole<T> {
        Self::ALL.map(|role| values[role as usize].filter(|_| roles.contains(&role)))
    }
}

/// How a step names the rows that it takes.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Selection {
    /// It takes every row.
    #[default]
    All,
    /// By a [mask](crate::Param::mask).
    Mask,
    /// By a [list](crate::Param::list).
    List,
}

/// One use of a span, by the caller's numbering of tensors.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub tensor: usize,
    pub role: Role,
    pub span: Span,
    pub writes: bool,
}

/// Spans that are only read may overlap each other; nothing else may overlap.
pub fn find_overlap(mut claims: Vec<Claim>) -> Option<[Claim; 2]> {
    // A buffer and a byte in it order all ranges on one line.
    let start = |claim: &Claim| (claim.span.buffer, claim.span.start);
    let end = |claim: &Claim| (claim.span.buffer, claim.span.bytes().end);
    claims.retain(|claim| claim.span.len > 0);
    claims.sort_by_key(start);
    let mut claims = claims.into_iter();
    let mut furthest = claims.next()?;
    for claim in claims {
        if start(&claim) < end(&furthest) && (claim.writes || furthest.writes) {
            return Some([furthest, claim]);
        }
        if end(&claim) > end(&furthest) {
            furthest = claim;
        }
    }
    None
}
